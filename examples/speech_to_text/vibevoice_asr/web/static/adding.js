// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Brings new work into the folder: files, recordings, and their transcription.

import { call, post } from "./api.js";
import { $, setText } from "./common.js";
import { askRecording } from "./dialogs.js";
import { record } from "./microphone.js";

const AGAIN =
  "Transcribe it again? The present transcript, with your edits, stays in the list " +
  "as a kept copy.";

export class Adding {
  // What keeps a recording from being saved, if anything does.
  problem = "";
  #work;
  #page;
  #uploads = 0;
  #stop;

  constructor(work, page) {
    [this.#work, this.#page] = [work, page];
    const { attempt, change } = page;
    $("add").onclick = () => $("files").click();
    $("files").onchange = ({ target }) => {
      const files = [...target.files];
      target.value = "";
      attempt(() => this.#add(files));
    };
    for (const type of ["dragover", "dragleave", "drop"])
      addEventListener(type, (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        document.body.classList.toggle("dropping", type === "dragover");
        const files = [...event.dataTransfer.files];
        if (type === "drop") attempt(() => this.#add(files));
      });
    $("transcribe").onclick = () => {
      if (!work.item.version || confirm(AGAIN))
        change(() => this.#transcribe([work.item]), true);
    };
    $("transcribe-all").onclick = () => attempt(() => this.#transcribe(this.#waiting));
    $("record").onclick = () =>
      this.#stop ? this.#stop() : attempt(() => this.#record());
    addEventListener("beforeunload", (event) => {
      if (this.#uploads || this.problem) event.preventDefault();
    });
  }

  get #waiting() {
    const { entries, runs } = this.#work.state;
    return entries.filter(({ id, has_transcript }) => !has_transcript && !runs[id]);
  }

  get #order() {
    if (!$("max-speakers").validity.valid)
      throw new Error("Most speakers must be a whole number from 1 to 100, or empty.");
    return {
      hotwords: $("hotwords").value,
      max_speakers: $("max-speakers").valueAsNumber || null,
      recognize: !$("recognizing").hidden && $("recognize").checked,
    };
  }

  draw() {
    const { item, run, state } = this.#work;
    const waiting = this.#waiting;
    setText($("transcribe"), item.version ? "Transcribe again" : "Transcribe");
    $("transcribe").classList.toggle("primary", !item.version);
    const isKept = state.entries.some(({ id, is_kept }) => id === item.id && is_kept);
    const isBarred = run || isKept || (item.version && !item.recording);
    // While a file is on its way, it is unclear which one the button would mean.
    $("transcribe").disabled = Boolean(isBarred || this.#uploads);
    setText($("transcribe-all"), `Transcribe all (${waiting.length})`);
    $("transcribe-all").hidden = waiting.every(({ id }) => id === item.id);
    $("recognizing").hidden = !state.names.length;
  }

  async #add(files) {
    const [work, { open, tell }] = [this.#work, this.#page];
    const [ids, errors] = [[], []];
    this.#uploads++;
    this.draw();
    for (const [index, file] of files.entries()) {
      const { name, size } = file;
      tell(`Adding ${name} (${index + 1} of ${files.length})…`);
      try {
        await call("room", { name, size });
        ids.push((await call("files", { name }, { method: "POST", body: file })).id);
      } catch (error) {
        errors.push(`${name} was not added. ${error.message}`);
      }
    }
    tell("");
    try {
      const lackedSound = work.isEditable && !work.item.recording;
      await work.refresh();
      const isUnused = this.#waiting.some(({ id }) => id === ids[0]);
      if (lackedSound && !work.item.recording && ids.length === 1 && isUnused)
        askRecording(work, ids[0], () => this.#page.attempt(() => open(ids[0])));
      else if (ids.length && !(lackedSound && work.item.recording)) await open(ids[0]);
    } finally {
      this.#uploads--;
      this.draw();
    }
    if (errors.length) throw new Error(errors.join("\n"));
  }

  async #transcribe(entries) {
    for (const { id } of entries) {
      if (!id) throw new Error("Add a recording first, or choose one in the list.");
      await post("transcribe", { ...this.#order, id });
    }
    await this.#work.refresh();
  }

  async #record() {
    const [order, { attempt, open, draw, pause }] = [this.#order, this.#page];
    const show = (stop) => {
      this.#stop = stop;
      setText($("record"), stop ? "Stop" : "Record");
      $("level").hidden = !stop;
    };
    this.#stop = () => {};
    pause();
    const listeners = {
      onBegun: (id) => attempt(() => open(id)),
      onLevel: (level) => ($("level").value = Math.sqrt(level)),
      onProblem: (problem) => {
        this.problem = problem;
        draw();
      },
      onDone: () => show(null),
    };
    try {
      show(await record(order, listeners));
    } catch (error) {
      show(null);
      const why = isSecureContext ? error.message : "It needs localhost or HTTPS.";
      throw new Error(`The microphone cannot be used. ${why}`);
    }
  }
}
