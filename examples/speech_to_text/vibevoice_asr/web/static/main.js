// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Puts the view into a Gradio component.

import { View } from "./view.js";

// Gradio's drop zone takes a recording only while it is empty. Any other file that is
// dropped on the page goes to the button that opens files.
function takeDrops(inputs) {
  const take = (event) => {
    const { types, files } = event.dataTransfer;
    const zone = event.target.closest("#recording");
    const isTranscript = /\.json$/i.test(files[0]?.name);
    const isForZone = zone && !zone.querySelector(".file-preview") && !isTranscript;
    if (!types.includes("Files") || isForZone) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.type !== "drop" || inputs.inert) return;
    const chooser = document.getElementById("opener").previousElementSibling;
    chooser.files = files;
    chooser.dispatchEvent(new Event("change", { bubbles: true }));
  };
  for (const type of ["dragover", "drop"])
    addEventListener(type, take, { capture: true });
}

export async function start({ host, props, watch, ...gradio }) {
  // Gradio redraws a component's children at each update, but not its shadow tree.
  const root = host.attachShadow({ mode: "open" });
  root.innerHTML = await (await fetch(new URL("view.html", import.meta.url))).text();
  const inputs = document.getElementById("inputs");
  takeDrops(inputs);
  const onBusy = (isBusy) => (inputs.inert = isBusy);
  const view = (window.view = new View(root, { ...gradio, onBusy }));
  const offerSound = () => view.offerSound(JSON.parse(props.sound));
  watch("news", () => view.receive(JSON.parse(props.news)));
  watch("sound", offerSound);
  offerSound();
}
