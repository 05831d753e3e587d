// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// The transcript's text. Its cursor is the word that is being said, or was gone to.

import { $, clock, make, setChildren, setText } from "./common.js";

// After the reader has scrolled, the text stays where it is for this long.
const READING_MS = 4000;

function drawWords({ words, text }) {
  if (!words?.length) return [text];
  return words.flatMap(({ text, start, end, doubt }, index) => {
    const letters = text.trimStart();
    const span = make("span", { className: "word", start, end, index }, letters);
    if (doubt != null) {
      span.classList.add("doubtful");
      span.title = `The model was ${Math.round(100 * doubt)}% sure`;
    }
    return [text.slice(0, text.length - letters.length), span];
  });
}

// The text is one stop for the Tab key, and its buttons have keys of their own.
function drawTime(start) {
  const properties = { className: "time", title: "Play from here", tabIndex: -1 };
  return make("button", { ...properties, start }, clock(start));
}

function drawWarning({ start, end, message }) {
  const time = start == null ? "" : drawTime(start);
  const until = end == null ? "" : ` (until ${clock(end)})`;
  return make("div", { className: "warning" }, time, make("p", {}, message, until));
}

function drawSegment(segment) {
  const row = make(
    "div",
    { className: segment.is_gap ? "segment gap" : "segment", start: segment.start },
    drawTime(segment.start),
    make("bdi", { className: "name" }),
    make("button", { className: "edit", tabIndex: -1 }, "Edit"),
    make("p", { dir: "auto" }, ...drawWords(segment)),
  );
  return Object.assign(row, { words: [...row.querySelectorAll(".word")] });
}

export const rowOf = (place) => place?.closest(".segment");

export class Text {
  // Each has its `segment`, its `index`, and the elements of its `words`.
  rows = [];
  // A word, or a row that has none.
  cursor;
  #element = $("text");
  #onMove;
  // An hour has 10,000 words, so a row is kept for as long as its words are the same.
  #drawn = new Map();
  #spoken = [];
  #scrolledAt = -Infinity;
  // Where a growing text was last scrolled to. A new lane in the strip moves its end.
  #lastEnd = Infinity;

  constructor({ onMove, onPlay, onEdit, onRename }) {
    const element = this.#element;
    this.#onMove = onMove;
    element.onclick = ({ target }) => {
      const row = rowOf(target);
      if (target.matches(".edit")) return onEdit(row);
      if (target.matches(".name")) return onRename(row.segment.speaker);
      // Whoever selects text wants to copy it.
      if (target.closest("form") || getSelection().toString()) return;
      if (target.matches(".word")) this.moveTo(target);
      else if (row && (target.matches(".time") || !row.words.length))
        this.moveTo(row.words[0] ?? row, row.start);
      else if (target.matches(".time")) onMove(target.start);
      else return;
      onPlay();
    };
    const noteScrolling = () => (this.#scrolledAt = performance.now());
    for (const type of ["wheel", "touchmove"])
      element.addEventListener(type, noteScrolling, { passive: true });
    // The scroll bar, and the keys that scroll.
    element.onpointerdown = element.onkeydown = ({ type, target, key }) => {
      if (type === "keydown" ? key.startsWith("Page") : target === element)
        noteScrolling();
    };
  }

  clear() {
    [this.cursor, this.#lastEnd] = [undefined, Infinity];
    this.#drawn.clear();
    this.#element.replaceChildren();
  }

  draw({ segments, warnings }, speakers, isGrowing) {
    const element = this.#element;
    const end = Math.min(this.#lastEnd, element.scrollHeight - element.clientHeight);
    const isAtEnd = element.scrollTop > end - 40;
    const drawn = new Map();
    for (const [index, segment] of segments.entries()) {
      let key = JSON.stringify([segment.start, segment.text, segment.words]);
      while (drawn.has(key)) key += "+";
      const row = this.#drawn.get(key) ?? drawSegment(segment);
      const { label, color = "" } = speakers.get(segment.speaker) ?? {};
      setText(row.querySelector(".name"), label);
      row.style.setProperty("--speaker", color);
      drawn.set(key, Object.assign(row, { segment, index }));
    }
    [this.#drawn, this.rows] = [drawn, [...drawn.values()]];

    const children = [...this.rows];
    for (const warning of warnings) {
      const next = children.findIndex((row) => row.start >= (warning.start ?? 0));
      children.splice(next < 0 ? children.length : next, 0, drawWarning(warning));
    }
    setChildren(element, children);
    if (this.cursor && !this.cursor.isConnected) this.#findCursorAgain();
    const wasGrowing = this.#lastEnd < Infinity;
    if ((isGrowing || wasGrowing) && isAtEnd) element.scrollTop = element.scrollHeight;
    this.#lastEnd = isGrowing && isAtEnd ? element.scrollTop : Infinity;
  }

  #findCursorAgain() {
    const row = this.rows[rowOf(this.cursor).index] ?? this.rows.at(-1);
    const word = row?.words.findLast(({ start }) => start <= this.cursor.start);
    this.#mark(row ? [word ?? row.words[0] ?? row] : []);
  }

  #mark(places) {
    this.cursor = places.at(-1);
    for (const element of this.#spoken) element.classList.remove("spoken");
    this.#spoken = [...places, ...places.map(rowOf)];
    for (const element of this.#spoken) element.classList.add("spoken");
  }

  // Marks what is said at this time, which is several words if people talk at once.
  follow(seconds, hasJumped) {
    const rows = this.rows.filter(
      ({ segment: s }) => s.start <= seconds && seconds < s.end,
    );
    // In a pause, the cursor stays with what was said last.
    if (!rows.length) rows.push(this.rows.findLast((row) => row.start <= seconds));
    const places = rows
      .filter(Boolean)
      .map(
        (row) => row.words.findLast((w) => w.start <= seconds) ?? row.words[0] ?? row,
      );
    const isSame = places.every((place) => this.#spoken.includes(place));
    if (!hasJumped && isSame && 2 * places.length === this.#spoken.length) return;
    this.#mark(places);
    const isReading = performance.now() - this.#scrolledAt < READING_MS;
    const isEditing = this.#element.getElementsByTagName("form").length;
    if (hasJumped || !(isReading || isEditing)) this.#reveal(this.cursor);
  }

  moveTo(place, seconds = place?.start) {
    if (!place) return;
    this.#mark([place]);
    this.#reveal(place);
    this.#onMove(seconds);
  }

  moveByWords(step) {
    const places = this.rows.flatMap((row) => (row.words.length ? row.words : row));
    this.moveTo(places[this.cursor ? places.indexOf(this.cursor) + step : 0]);
    setText($("cursor"), this.cursor?.textContent);
  }

  moveToRow(index) {
    const row = this.rows[index];
    if (!row) return;
    this.moveTo(row.words[0] ?? row);
    setText($("cursor"), `${row.children[1].textContent}: ${row.segment.text}`);
  }

  moveByRows(step) {
    this.moveToRow(this.cursor ? rowOf(this.cursor).index + step : 0);
  }

  #reveal(target) {
    if (!target) return;
    const [box, view] = [target, this.#element].map((e) => e.getBoundingClientRect());
    // A word is hidden while its segment is being edited.
    if (box.height && (box.top < view.top || box.top > view.bottom - 48))
      this.#element.scrollTop += box.top - view.top - view.height / 3;
  }
}
