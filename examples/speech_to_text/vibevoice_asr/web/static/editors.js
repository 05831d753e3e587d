// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// The editors of the open transcript. There are several only while some cannot be saved.

import { describeSpeakers } from "./common.js";
import { Editor } from "./editor.js";
import { rowOf } from "./text.js";

export class Editors {
  #work;
  #text;
  #attempt;
  #open = new Set();
  #prefix;

  constructor(work, text, attempt) {
    [this.#work, this.#text, this.#attempt] = [work, text, attempt];
    addEventListener("pagehide", () =>
      this.#open.forEach((editor) => editor.sendOff()),
    );
  }

  #add(key, typed) {
    const editor = new Editor(this.#work, key, typed, {
      attempt: this.#attempt,
      onClose: () => this.#open.delete(editor),
      onSplit: (index) => this.#text.moveToRow(index),
    });
    this.#open.add(editor);
    return editor;
  }

  // Call this whenever the text has been drawn. It also brings back what was typed in
  // a tab that has been closed.
  place(speakers) {
    const { state, item } = this.#work;
    const prefix = `${state.key} ${item.id} `;
    if (prefix !== this.#prefix) {
      this.#prefix = prefix;
      this.#open.clear();
      for (const [key, typed] of Object.entries(localStorage))
        if (key.startsWith(prefix)) this.#add(key, JSON.parse(typed));
    }
    if (!this.#work.isEditable) return;
    for (const editor of this.#open) editor.place(this.#text.rows, speakers);
  }

  edit(row) {
    if (!row || !this.#work.isEditable) return;
    let editor = [...this.#open].find((editor) => editor.row === row);
    const others = [...this.#open].filter((other) => other !== editor);
    if (!editor) {
      const { start, end, channel, text, speaker, words, is_gap } = row.segment;
      const speakers = describeSpeakers(this.#work.item.transcript);
      const label = speakers.get(speaker)?.label ?? "";
      const before = { start, end, channel, text, label };
      editor = this.#add(this.#prefix + Math.random(), { before, text });
      editor.place([row], speakers);
      // The word that was just heard is likely to be the wrong one.
      const { cursor } = this.#text;
      const heard = rowOf(cursor) === row ? words.slice(0, cursor.index + 1) : words;
      const caret = is_gap
        ? text.length
        : heard.map((word) => word.text).join("").length;
      // What is typed into a gap replaces it.
      editor.form.elements.text.setSelectionRange(is_gap ? 0 : caret, caret);
    }
    editor.form.elements.text.focus({ preventScroll: true });
    editor.form.scrollIntoView({ block: "nearest" });
    this.#attempt(async () => {
      for (const other of others) await other.finish();
    });
  }

  // What was typed comes before any other edit, and belongs in a download.
  async save(closes = false) {
    for (const editor of [...this.#open]) await editor.save(closes);
  }

  async saveDue() {
    for (const editor of [...this.#open]) if (editor.isDue) await editor.finish();
  }
}
