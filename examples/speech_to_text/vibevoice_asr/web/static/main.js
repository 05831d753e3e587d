// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Puts the view into a Gradio component.

import { View } from "./view.js";

// Gradio's drop zone takes a file only while it is empty. A file that is dropped
// anywhere else goes to the button that opens files.
function takeDrops(inputs) {
  const onDrop = (event) => {
    const { files } = event.dataTransfer;
    const zone = event.target.closest("#recording");
    if (!files.length || (zone && !zone.querySelector(".file-preview"))) return;
    event.preventDefault();
    if (inputs.inert) return;
    const chooser = document.getElementById("opener").previousElementSibling;
    chooser.files = files;
    chooser.dispatchEvent(new Event("change", { bubbles: true }));
  };
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", onDrop, { capture: true });
}

export async function start({ host, props, watch, ...gradio }) {
  // Gradio redraws a component's children at each update, but not its shadow tree.
  const root = host.attachShadow({ mode: "open" });
  root.innerHTML = await (await fetch(new URL("view.html", import.meta.url))).text();
  const inputs = document.getElementById("inputs");
  takeDrops(inputs);
  const onBusy = (isBusy) => (inputs.inert = isBusy);
  const view = (window.view = new View(root, { ...gradio, onBusy }));
  watch("value", () => view.receive(props.value));
  watch("sound", () => view.offerSound(props.sound));
  view.offerSound(props.sound);
}
