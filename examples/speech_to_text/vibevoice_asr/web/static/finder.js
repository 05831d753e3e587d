// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Find and replace. The page's program does both, so that they agree with the command.

import { makeQueue, post } from "./api.js";
import { $, setText } from "./common.js";

export class Finder {
  #work;
  #text;
  #attempt;
  // The `matches` of a `query` in one `version`, each as the elements of its words.
  #found = { matches: [] };
  #chosen = 0;
  #inTurn = makeQueue();

  constructor(work, text, { attempt, change, tell }) {
    [this.#work, this.#text, this.#attempt] = [work, text, attempt];
    const replace = (isAll) =>
      change(async () => {
        const { query, matches, ...seen } = await this.search();
        if (!matches.length) return;
        const match = isAll ? null : this.#chosen;
        const edit = { ...query, kind: "replace", new: $("replacement").value, match };
        await work.edit(edit, seen);
        if (isAll) return tell(`Replaced ${matches.length}.`);
        // The new words may hold the phrase too.
        const { matches: left } = await this.search();
        this.#choose(match + 1 + left.length - matches.length);
      });
    $("find").onclick = () =>
      change(() => {
        $("finder").hidden = false;
        $("phrase").focus();
        $("phrase").select();
        return this.search();
      });
    $("close-finder").onclick = () => {
      $("finder").hidden = true;
      $("text").focus({ preventScroll: true });
      this.search();
    };
    $("phrase").oninput = $("match-case").onchange = () => this.#go(() => 0);
    $("next").onclick = () => this.#go(() => this.#chosen + 1);
    $("replace").onclick = () => replace(false);
    $("replace-all").onclick = () => replace(true);
    $("finder").onkeydown = ({ key, target, shiftKey, isComposing }) => {
      if (isComposing) return;
      if (key === "Escape") $("close-finder").click();
      if (key !== "Enter") return;
      if (target === $("phrase")) this.#go(() => this.#chosen + (shiftKey ? -1 : 1));
      if (target === $("replacement")) replace(false);
    };
  }

  #go(index) {
    this.#attempt(() => this.search().then(() => this.#choose(index())));
  }

  #choose(index) {
    const { matches } = this.#found;
    this.#mark(this.#found, (index + matches.length) % matches.length || 0);
    this.#text.moveTo(matches[this.#chosen]?.[0]);
  }

  #mark(found, chosen) {
    for (const word of this.#found.matches.flat())
      word.classList.remove("found", "chosen");
    [this.#found, this.#chosen] = [found, chosen < found.matches.length ? chosen : 0];
    const { matches, query } = found;
    for (const word of matches.flat()) word.classList.add("found");
    for (const word of matches[this.#chosen] ?? []) word.classList.add("chosen");
    const place = matches.length
      ? `${this.#chosen + 1} of ${matches.length}`
      : "Not found";
    setText($("found"), query.phrase ? place : "");
  }

  // Brings the matches up to date with what is typed, and with the transcript.
  search() {
    return this.#inTurn(async () => {
      const { id, version } = this.#work.item;
      const isOpen = !$("finder").hidden && this.#work.isEditable;
      const phrase = isOpen ? $("phrase").value.trim() : "";
      const query = { phrase, match_case: $("match-case").checked };
      const key = JSON.stringify([id, version, query]);
      if (key === this.#found.key) return this.#found;
      const answer = phrase ? await post("find", { id, ...query }) : {};
      const { rows } = this.#text;
      const isShown = phrase && answer.version === this.#work.item.version;
      const matches = (isShown ? answer.matches : []).map((words) =>
        words.map(([segment, word]) => rows[segment].words[word]).filter(Boolean),
      );
      this.#mark({ key, id, version, query, matches }, this.#chosen);
      return this.#found;
    });
  }
}
