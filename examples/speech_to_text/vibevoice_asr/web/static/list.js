// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// The list of the folder's transcripts and recordings.

import { clock, make, setChildren, setText } from "./common.js";

export function describeRun({ state, done, duration }) {
  if (state === "recording") return `Recording: ${clock(duration)}`;
  if (state === "waiting") return "Waiting its turn…";
  return duration ? `Transcribing: ${clock(done)} of ${clock(duration)}` : "Starting…";
}

function describe(entry, run, failure) {
  if (run) return describeRun(run);
  if (!entry.has_transcript) return failure ? "Failed" : "Not transcribed";
  if (entry.is_broken) return "Cannot be read";
  const facts = [
    clock(entry.duration),
    entry.is_kept && "kept copy",
    !entry.is_whole && "incomplete",
    entry.recording ?? "no recording",
  ];
  return facts.filter(Boolean).join(" · ");
}

export class List {
  #element;
  #links = new Map();

  constructor(element, onOpen) {
    this.#element = element;
    element.onclick = (event) => {
      const link = event.target.closest("a");
      if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      onOpen(link.hash.slice(1));
    };
    // The list is one stop for the Tab key, however long it is.
    element.onkeydown = (event) => {
      const side = { ArrowUp: "previousSibling", ArrowDown: "nextSibling" }[event.key];
      if (!side) return;
      event.preventDefault();
      event.target[side]?.focus();
    };
  }

  draw({ entries, runs, failures }, openId) {
    const links = new Map();
    const stop = entries.find(({ id }) => id === openId) ?? entries[0];
    for (const entry of entries) {
      const { id, name } = entry;
      const link =
        this.#links.get(id) ??
        make(
          "a",
          { href: `#${id}`, title: name },
          make("span", {}, name),
          make("small"),
        );
      setText(link.lastChild, describe(entry, runs[id], failures[id]));
      link.ariaCurrent = id === openId;
      link.tabIndex = entry === stop ? 0 : -1;
      links.set(id, link);
    }
    this.#links = links;
    setChildren(this.#element, [...links.values()]);
  }
}
