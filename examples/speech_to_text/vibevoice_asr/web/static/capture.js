// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Runs in the browser's audio thread, and posts the microphone's sound as PCM16.

class Capture extends AudioWorkletProcessor {
  #samples = [];

  constructor() {
    super();
    // A message asks for the last samples.
    this.port.onmessage = () => {
      this.#post();
      this.port.postMessage("stop");
    };
  }

  #post() {
    if (this.#samples.length)
      this.port.postMessage(Int16Array.from(this.#samples.splice(0)));
  }

  process([[block = []]]) {
    for (const sample of block)
      this.#samples.push(Math.max(-1, Math.min(1, sample)) * 32767);
    if (this.#samples.length >= sampleRate / 10) this.#post();
    return true;
  }
}

registerProcessor("capture", Capture);
