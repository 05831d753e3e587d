// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Sends the microphone to the page's socket, which `microphone.py` describes.

// Returns a function that stops the recording. `onUpdate` gets the socket's updates,
// and `onLost` is called if the socket closes before the last of them.
export async function record(hotwords, { onUpdate, onLevel, onLost }) {
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true });
  const context = new AudioContext();
  await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
  const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
  const capture = new AudioWorkletNode(context, "capture", mono);
  const source = context.createMediaStreamSource(stream);
  const [track] = stream.getAudioTracks();
  const socket = new WebSocket(
    new URL("../microphone", import.meta.url.replace("http", "ws")),
  );
  let isDone = false;

  function release() {
    capture.port.close();
    track.stop();
    if (context.state !== "closed") context.close();
  }

  function stop() {
    if (context.state === "closed") socket.send("stop");
    else capture.port.postMessage("stop");
  }

  socket.onopen = () => {
    socket.send(JSON.stringify({ rate: context.sampleRate, hotwords }));
    source.connect(capture);
  };
  capture.port.onmessage = ({ data }) => {
    socket.send(data);
    if (data === "stop") release();
    else onLevel(data.reduce((peak, sample) => Math.max(peak, sample), 0) / 32767);
  };
  socket.onmessage = ({ data }) => {
    const update = JSON.parse(data);
    isDone = update.done;
    onUpdate(update);
  };
  socket.onclose = () => {
    release();
    if (!isDone) onLost();
  };
  // The microphone may be unplugged.
  track.onended = stop;
  return stop;
}
