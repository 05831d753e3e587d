// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Sends the microphone to the page's socket, which `microphone.py` describes. Sound is
// held here until the folder has it, so that a lost connection loses none.

import { address } from "./api.js";

const RETRY_MS = 1000;
// The socket answers twice a second, and a dead connection may never say that it is.
const SILENCE_MS = 10000;
const HELD =
  "The recording goes on in this tab, and is saved once the page's program answers. " +
  "Keep the tab open.";

class Sender {
  #greeting;
  #listeners;
  #socket;
  #silence;
  #isGreeted = false;
  #isStopped = false;
  // The packets that are not saved yet, and how many bytes came before them.
  #held = [];
  #saved = 0;

  constructor(greeting, listeners) {
    [this.#greeting, this.#listeners] = [{ ...greeting, id: "" }, listeners];
  }

  send(packet) {
    if (packet === "stop") this.#isStopped = true;
    else this.#held.push(packet);
    if (this.#isGreeted) this.#socket.send(packet);
    if (!this.#socket) this.#connect();
  }

  #connect() {
    const url = new URL(address("microphone"), location.href.replace("http", "ws"));
    const socket = (this.#socket = new WebSocket(url));
    socket.onopen = () => {
      const samples = this.#held.reduce((sum, packet) => sum + packet.length, 0);
      const time = new Date(Date.now() - (1000 * samples) / this.#greeting.rate);
      time.setMinutes(time.getMinutes() - time.getTimezoneOffset());
      socket.send(JSON.stringify({ ...this.#greeting, time }));
    };
    socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    socket.onclose = () => this.#retry();
    this.#expectAnswer();
  }

  #expectAnswer() {
    clearTimeout(this.#silence);
    this.#silence = setTimeout(() => this.#retry(), SILENCE_MS);
  }

  #hangUp() {
    clearTimeout(this.#silence);
    this.#isGreeted = false;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
  }

  #retry(cause = "") {
    this.#hangUp();
    this.#listeners.onProblem(`${cause} ${HELD}`.trim());
    setTimeout(() => this.#connect(), RETRY_MS);
  }

  #receive({ id, saved, done, error }) {
    if (error) return this.#retry(error);
    this.#expectAnswer();
    if (id && id !== this.#greeting.id) [this.#greeting.id, this.#saved] = [id, 0];
    if (saved && !this.#saved) this.#listeners.onBegun(this.#greeting.id);
    while (this.#saved < saved) this.#saved += this.#held.shift().byteLength;
    if (id) {
      this.#isGreeted = true;
      for (const packet of this.#held) this.#socket.send(packet);
      if (this.#isStopped) this.#socket.send("stop");
    } else this.#listeners.onProblem("");
    if (!done) return;
    this.#hangUp();
    this.#listeners.onDone();
  }
}

// Returns a function that stops the recording.
export async function record(order, listeners) {
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true });
  const context = new AudioContext();
  await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
  const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
  const capture = new AudioWorkletNode(context, "capture", mono);
  const sender = new Sender({ ...order, rate: context.sampleRate }, listeners);
  const [track] = stream.getAudioTracks();
  capture.port.onmessage = ({ data }) => {
    sender.send(data);
    if (data !== "stop")
      return listeners.onLevel(data.reduce((a, b) => Math.max(a, b), 0) / 32767);
    capture.port.onmessage = null;
    track.stop();
    context.close();
  };
  context.createMediaStreamSource(stream).connect(capture);
  // The microphone may be unplugged.
  return (track.onended = () => capture.port.postMessage("stop"));
}
