// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// The transcript's text, which follows the player.

import { clock, make, speakerOptions } from "./common.js";

// A word is marked if the model gave it a lower probability than this.
const DOUBTFUL = 0.7;
// After the reader has scrolled, the text stays where it is for this long.
const READING_MS = 4000;

const isDoubtful = ({ probability }) => (probability ?? 1) < DOUBTFUL;

function drawWords({ words, text, is_gap }) {
  if (!words || is_gap) return [text];
  return words.flatMap((word) => {
    const letters = word.text.trimStart();
    const span = make("span", { className: "word", start: word.start }, letters);
    if (isDoubtful(word)) {
      span.classList.add("doubtful");
      span.title = `The model was ${Math.round(100 * word.probability)}% sure`;
    }
    return [word.text.slice(0, -letters.length), span];
  });
}

function drawTime(start) {
  return make(
    "button",
    { className: "time", title: "Play from here", start },
    clock(start),
  );
}

function drawWarning({ start, end, message }) {
  const time = start == null ? "" : drawTime(start);
  const until = end == null ? "" : ` (until ${clock(end)})`;
  return make("div", { className: "warning" }, time, make("p", {}, message, until));
}

function drawSegment(segment) {
  return make(
    "div",
    { className: segment.is_gap ? "segment gap" : "segment" },
    drawTime(segment.start),
    make("bdi", { className: "name" }),
    make("button", { className: "edit edits" }, "Edit"),
    make("p", { dir: "auto" }, ...drawWords(segment)),
  );
}

export class Text {
  #element;
  #onCorrect;
  #speakers;
  // An hour has 10,000 words, so a row is kept for as long as its words are the same.
  #rows = new Map();
  #spoken = [];
  #scrolledAt = -Infinity;
  // Where a growing text was last scrolled to. A new lane in the strip moves its end.
  #lastEnd = Infinity;

  constructor(element, { onSeek, onCorrect, onRename }) {
    this.#element = element;
    this.#onCorrect = onCorrect;
    element.onclick = ({ target }) => {
      const row = target.closest(".segment");
      if (target.matches(".edit")) return this.#edit(row);
      if (target.matches(".name")) return onRename(row.segment.speaker);
      // Whoever selects text wants to copy it.
      if (target.closest("form") || getSelection().toString()) return;
      const hasWords = row?.querySelector(".word");
      const start = target.start ?? (hasWords ? null : row?.segment.start);
      if (start != null) onSeek(start);
    };
    const noteScrolling = () => (this.#scrolledAt = performance.now());
    for (const type of ["wheel", "touchmove"]) {
      element.addEventListener(type, noteScrolling, { passive: true });
    }
  }

  draw({ segments, warnings }, speakers, isGrowing) {
    const element = this.#element;
    const end = Math.min(this.#lastEnd, element.scrollHeight - element.clientHeight);
    const isAtEnd = element.scrollTop > end - 40;
    const rows = new Map();
    for (const [index, segment] of segments.entries()) {
      const key = segment.words ?? `${index} ${segment.start} ${segment.text}`;
      const row = this.#rows.get(key) ?? drawSegment(segment);
      const { label = "", color = "" } = speakers.get(segment.speaker) ?? {};
      const name = row.querySelector(".name");
      if (name.textContent !== label) name.textContent = label;
      row.style.setProperty("--speaker", color);
      row.segment = segment;
      rows.set(key, row);
    }
    [this.#rows, this.#speakers] = [rows, speakers];

    const children = [...rows.values()];
    for (const warning of warnings) {
      const next = children.findIndex(
        (row) => row.segment?.start >= (warning.start ?? 0),
      );
      children.splice(next < 0 ? children.length : next, 0, drawWarning(warning));
    }
    const kept = new Set(children);
    for (const child of [...element.children]) if (!kept.has(child)) child.remove();
    let next = element.firstChild;
    for (const child of children) {
      if (child === next) next = child.nextSibling;
      else element.insertBefore(child, next);
    }
    const wasGrowing = this.#lastEnd < Infinity;
    if ((isGrowing || wasGrowing) && isAtEnd) element.scrollTop = element.scrollHeight;
    this.#lastEnd = isGrowing && isAtEnd ? element.scrollTop : Infinity;
  }

  // Marks what is said at this time, which is several words if people talk at once.
  follow(seconds, hasJumped) {
    const spoken = [];
    let upcoming;
    for (const row of this.#rows.values()) {
      const { start, end, words } = row.segment;
      if (seconds >= end) continue;
      upcoming ??= row;
      if (seconds < start) continue;
      const index = words?.findLastIndex((word) => word.start <= seconds);
      const hasWord = index >= 0 && !row.segment.is_gap;
      spoken.push(row, ...(hasWord ? [row.querySelectorAll(".word")[index]] : []));
    }
    if (!hasJumped && spoken.length === this.#spoken.length) {
      if (spoken.every((element, index) => element === this.#spoken[index])) return;
    }
    for (const element of this.#spoken) element.classList.remove("spoken");
    for (const element of spoken) element.classList.add("spoken");
    this.#spoken = spoken;
    const isReading = performance.now() - this.#scrolledAt < READING_MS;
    const isEditing = this.#element.getElementsByTagName("form").length;
    if (hasJumped || !(isReading || isEditing)) this.#reveal(spoken.at(-1) ?? upcoming);
  }

  get doubtful() {
    return [...this.#element.querySelectorAll(".doubtful")];
  }

  #reveal(target) {
    if (!target) return;
    const [box, view] = [target, this.#element].map((e) => e.getBoundingClientRect());
    if (box.top < view.top || box.top > view.bottom - 48) {
      this.#element.scrollTop += box.top - view.top - view.height / 3;
    }
  }

  #edit(row) {
    const text = make("textarea", {
      value: row.segment.text,
      dir: "auto",
      ariaLabel: "Text",
    });
    const speaker = make(
      "select",
      { ariaLabel: "Speaker" },
      new Option("No speaker", ""),
      ...speakerOptions(this.#speakers, row.segment.speaker),
    );
    const save = make("button", { className: "primary edits" }, "Save");
    const cancel = make(
      "button",
      { type: "button", onclick: () => form.remove() },
      "Cancel",
    );
    const form = make("form", {}, text, speaker, cancel, save);
    form.onsubmit = async (event) => {
      event.preventDefault();
      // If it cannot be saved, what was typed stays.
      if (await this.#onCorrect(row.segment, text.value, speaker.value || null))
        form.remove();
    };
    text.onkeydown = (event) => {
      if (event.isComposing) return;
      if (event.key === "Escape") form.remove();
      if (event.key !== "Enter") return;
      event.preventDefault();
      save.click();
    };
    // The word that was just heard is likely to be the wrong one.
    const heard = [...row.querySelectorAll(".word")].findIndex((w) =>
      w.matches(".spoken"),
    );
    const before = row.segment.words?.slice(0, heard + 1) ?? [];
    const caret = before.map((word) => word.text).join("").length;
    row.append(form);
    // What is typed into a gap replaces it.
    if (row.segment.is_gap) text.select();
    else text.setSelectionRange(caret, caret);
    text.focus();
  }
}
