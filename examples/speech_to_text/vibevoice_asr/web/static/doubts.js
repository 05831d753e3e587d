// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Takes the user through the doubtful words.

import { $, count, setText } from "./common.js";
import { rowOf } from "./text.js";

const AFTER_WORD_S = 0.7;

export class Doubts {
  #text;
  #player;
  // The one that Accept means. It stays while the player moves on.
  #picked;

  constructor(work, text, player, change) {
    [this.#text, this.#player] = [text, player];
    $("doubtful").onclick = () => this.#playNext();
    $("accept").onclick = () =>
      change(async () => {
        const word = this.#picked;
        if (!word?.isConnected) return;
        text.moveTo(word);
        await work.edit({
          kind: "accept",
          segment: rowOf(word).index,
          word: word.index,
        });
        this.#playNext();
      });
  }

  #playNext() {
    const words = [...$("text").querySelectorAll(".doubtful")];
    const from = this.#text.cursor;
    const follows = (word) =>
      from?.compareDocumentPosition(word) & Node.DOCUMENT_POSITION_FOLLOWING;
    const word = words.find(follows) ?? words[0];
    if (!word) return;
    this.#text.moveTo(word);
    this.#player.play(word.end + AFTER_WORD_S);
  }

  pick(place) {
    this.#picked?.classList.remove("picked");
    this.#picked = place?.isConnected && place.matches(".doubtful") ? place : null;
    this.#picked?.classList.add("picked");
    setText($("accept"), `Accept “${this.#picked?.textContent}”`);
    $("accept").hidden = !this.#picked;
  }

  draw() {
    const left = $("text").getElementsByClassName("doubtful").length;
    setText($("doubtful"), count(left, "doubtful word"));
    $("doubtful").hidden = !left;
    this.pick(this.#picked);
  }
}
