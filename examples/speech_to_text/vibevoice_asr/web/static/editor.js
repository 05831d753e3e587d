// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// The form in which one segment is corrected. What is typed there is also kept in the
// browser's storage until the folder has it.

import { LostError, makeQueue, post, StaleError } from "./api.js";
import { $, describeSpeakers, setText } from "./common.js";

// No name has a control character.
const NEWCOMER = "\n";
const CONFLICT =
  "Another tab or program has changed this segment, so your text is not saved yet. " +
  "Save puts it in the place of the text above.";

const tidy = (text) => text.replaceAll("\n", " ").trim();
const isAt = (one, other) =>
  ["start", "end", "channel"].every((name) => one[name] === other[name]);

export class Editor {
  form = $("editor").content.firstElementChild.cloneNode(true);
  row;
  #fields = this.form.elements;
  #work;
  #key;
  // The `text` that was typed, any `speaker` that was chosen, the segment as it was
  // `before`, and whether it `isDue` to be saved as soon as that can be done.
  #typed;
  #onClose;
  #hasConflict = false;
  #inTurn = makeQueue();

  constructor(work, key, typed, { attempt, onClose, onSplit }) {
    const { text, speaker, newcomer, cancel, split } = this.#fields;
    [this.#work, this.#key, this.#typed, this.#onClose] = [work, key, typed, onClose];
    text.value = typed.text;
    this.form.oninput = ({ target }) => {
      typed.text = text.value;
      newcomer.hidden = speaker.value !== NEWCOMER;
      const chosen = newcomer.hidden
        ? speaker.value
        : newcomer.value.trim() || undefined;
      if (target !== text) typed.speaker = chosen;
      this.#keep(false);
    };
    const submit = (splitAt) =>
      attempt(async () => {
        const { index } = this.row;
        if (this.#hasConflict) this.#startFrom(this.row.segment);
        await this.finish(splitAt);
        if (splitAt != null) onSplit(index + 1);
      });
    this.form.onsubmit = (event) => {
      event.preventDefault();
      submit();
    };
    // Python counts characters, where JavaScript counts UTF-16's units.
    split.onclick = () => submit([...text.value.slice(0, text.selectionStart)].length);
    cancel.onclick = () => this.close();
    this.form.onkeydown = (event) => {
      if (event.isComposing) return;
      if (event.key === "Escape") this.close();
      if (event.key !== "Enter" || event.target.matches("button")) return;
      event.preventDefault();
      if (event.ctrlKey || event.metaKey) split.click();
      else submit();
    };
  }

  get isDue() {
    return this.#typed.isDue && !this.#hasConflict;
  }

  get #isChanged() {
    const { text, speaker, before } = this.#typed;
    return (
      tidy(text) !== tidy(before.text) || (speaker ?? before.label) !== before.label
    );
  }

  #keep(isDue) {
    this.#typed.isDue = isDue;
    if (this.#isChanged) localStorage.setItem(this.#key, JSON.stringify(this.#typed));
    else localStorage.removeItem(this.#key);
  }

  #startFrom({ start, end, channel, text, speaker }) {
    const label =
      describeSpeakers(this.#work.item.transcript).get(speaker)?.label ?? "";
    this.#typed.before = { start, end, channel, text, label };
    this.#hasConflict = false;
  }

  // Finds its segment among the rows, which may have changed since it was opened.
  place(rows, speakers) {
    const [typed, { before }] = [this.#typed, this.#typed];
    const distance = ({ segment }) =>
      Math.abs(segment.start - before.start) +
      (isAt(segment, before) ? 0 : 1) +
      (segment.text === before.text ? 0 : 0.5);
    const [row] = rows.toSorted((one, other) => distance(one) - distance(other));
    if (!row) return;
    const { segment } = (this.row = row);
    const label = speakers.get(segment.speaker)?.label ?? "";
    const isSaved =
      segment.text === tidy(typed.text) && (typed.speaker ?? label) === label;
    const isGone = !isAt(segment, before);
    if (typed.isDue && (isGone ? !tidy(typed.text) : isSaved)) return this.close();
    if (!this.#isChanged || (isSaved && !isGone)) {
      if (isGone) return this.close();
      this.#startFrom(segment);
      if (!isSaved) this.#fields.text.value = typed.text = segment.text;
      typed.speaker = undefined;
      this.#keep(false);
    }
    this.#hasConflict =
      isGone ||
      segment.text !== typed.before.text ||
      (typed.speaker != null && label !== typed.before.label);
    setText(this.form.firstElementChild, this.#hasConflict ? CONFLICT : "");
    this.#drawSpeakers(speakers, typed.speaker ?? label);
    if (this.form.parentNode !== row) row.append(this.form);
  }

  #drawSpeakers(speakers, chosen) {
    const { speaker, newcomer } = this.#fields;
    const labels = [...speakers.values()].map(({ label }) => label);
    speaker.replaceChildren(
      new Option("No speaker", ""),
      ...labels.map((label) => new Option(label, label)),
      new Option("New speaker…", NEWCOMER),
    );
    newcomer.hidden = !chosen || labels.includes(chosen);
    speaker.value = newcomer.hidden ? chosen : NEWCOMER;
    newcomer.value = newcomer.hidden ? "" : chosen;
  }

  #edit(splitAt) {
    const { text, speaker } = this.#typed;
    const segment = this.row.index;
    return { kind: "correct", segment, text, speaker, split_at: splitAt };
  }

  // With `closes`, the form goes once the text is saved, however late that is.
  save(closes, splitAt) {
    return this.#inTurn(async () => {
      const typed = this.#typed;
      const onSaved = () => {
        if (closes) this.close();
        const label = typed.speaker ?? typed.before.label;
        Object.assign(typed.before, { text: typed.text, label });
      };
      // While its transcript cannot be edited, the text waits in the storage.
      if (!this.form.isConnected || !this.#work.isEditable) return;
      this.#fields.text.readOnly = true;
      try {
        while (this.form.isConnected && (this.#isChanged || splitAt != null)) {
          if (this.#hasConflict) {
            this.form.scrollIntoView({ block: "nearest" });
            throw new Error("Your text is not saved yet. Save it or cancel it first.");
          }
          this.#keep(closes);
          try {
            return await this.#work.edit(this.#edit(splitAt), undefined, onSaved);
          } catch (error) {
            // What others have changed elsewhere in the transcript stays as it is.
            if (!(error instanceof StaleError)) throw error;
          }
        }
        if (closes && !this.#isChanged) this.close();
      } catch (error) {
        if (!(error instanceof LostError)) this.#keep(false);
        throw error;
      } finally {
        this.#fields.text.readOnly = false;
      }
    });
  }

  finish(splitAt) {
    return this.save(true, splitAt);
  }

  // For a tab that is closing. If this does not arrive, the next tab saves the text.
  sendOff() {
    if (!this.#isChanged || this.#hasConflict || !this.form.checkVisibility()) return;
    this.#keep(true);
    const { id, version } = this.#work.item;
    const fields = { id, version, edit: this.#edit() };
    post("edit", fields, { keepalive: true }).catch(() => {});
  }

  close() {
    localStorage.removeItem(this.#key);
    const hadFocus = this.form.contains(document.activeElement);
    this.form.remove();
    if (hadFocus) $("text").focus({ preventScroll: true });
    this.#onClose(this);
  }
}
