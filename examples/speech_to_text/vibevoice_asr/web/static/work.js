// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// This tab's copy of the folder and of the entry that is open, and its edits.

import { call, impatient, makeQueue, post, StaleError } from "./api.js";

export class Work {
  // The last answer of `state.py`.
  state = { entries: [], recordings: [], names: [], runs: {}, failures: {} };
  item = {};
  #onChange;
  // No answer may overtake another.
  #inTurn = makeQueue();

  // `onChange` is told if someone else has changed the open transcript.
  constructor(onChange) {
    this.#onChange = onChange;
  }

  get run() {
    return this.state.runs[this.item.id];
  }

  get isEditable() {
    return Boolean(this.item.transcript && !this.run);
  }

  async #load(id, expected) {
    const [before, wasRunning] = [id === this.item.id ? this.item : {}, this.run];
    this.state = await call("state", { id, version: before.version }, impatient());
    const item = (this.item = this.state.item ?? {});
    if (item.version) item.transcript ??= before.transcript;
    const isOther = before.version && item.version !== (expected ?? before.version);
    this.#onChange(Boolean(isOther && item.version && !wasRunning));
  }

  open(id) {
    return this.#inTurn(() => this.#load(id));
  }

  refresh() {
    return this.#inTurn(() => this.#load(this.item.id));
  }

  // The versions that this tab has made of the open transcript, and the one it is `at`.
  // They begin anew after someone else's change, which Undo must not take back.
  get #steps() {
    const { id, version } = this.item;
    const steps = JSON.parse(sessionStorage.getItem(`${this.state.key} ${id}`));
    const isOwn = steps && steps.versions[steps.at] === version;
    return isOwn ? steps : { versions: [version], at: 0 };
  }

  async #send({ id, version }, edit, onSaved) {
    let answer;
    try {
      answer = await post("edit", { id, version, edit }, impatient());
    } catch (error) {
      if (error instanceof StaleError) await this.#load(this.item.id);
      throw error;
    }
    const steps = onSaved(answer.version);
    sessionStorage.setItem(`${this.state.key} ${id}`, JSON.stringify(steps));
    await this.#load(id, answer.version);
  }

  // `edit` is one of `editing.py`. It is refused unless the file is still as in `seen`.
  edit(edit, seen = this.item, onSaved = () => {}) {
    return this.#inTurn(() =>
      this.#send(seen, edit, (version) => {
        onSaved();
        const { versions, at } = this.#steps;
        if (version === versions[at]) return { versions, at };
        return { versions: [...versions.slice(0, at + 1), version], at: at + 1 };
      }),
    );
  }

  // -1 is Undo, and 1 is Redo.
  canStep(direction) {
    const { versions, at } = this.#steps;
    return Boolean(versions[at + direction]);
  }

  step(direction) {
    return this.#inTurn(async () => {
      if (!this.canStep(direction)) return;
      const steps = this.#steps;
      steps.at += direction;
      const edit = { kind: "restore", to: steps.versions[steps.at] };
      await this.#send(this.item, edit, () => steps);
    });
  }
}
