// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// The user's work: the open transcript, and what came before it.

const KEY = "vibevoice-asr";

export class Work {
  // It has a `name`, a `transcript`, perhaps a `sound`, and `saved` if a file has it.
  // An edit makes a new one, which shares the segments that did not change.
  current = JSON.parse(sessionStorage.getItem(KEY));
  #earlier = [];

  constructor() {
    addEventListener("pagehide", () => {
      // If the transcript is too large to store, an older one must not come back.
      sessionStorage.removeItem(KEY);
      sessionStorage.setItem(KEY, JSON.stringify(this.current));
    });
    addEventListener("beforeunload", (event) => {
      if (this.current && !this.current.saved) event.preventDefault();
    });
  }

  get canUndo() {
    return this.#earlier.length > 0;
  }

  replace(next) {
    if (this.current) this.#earlier.push(this.current);
    this.current = next;
  }

  edit(changes) {
    const transcript = { ...this.current.transcript, ...changes };
    this.replace({ ...this.current, transcript, saved: false });
  }

  undo() {
    this.current = this.#earlier.pop();
  }
}
