// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Puts the view into a Gradio component.

import { View } from "./view.js";

export async function start({ host, props, watch, ...gradio }) {
  // Gradio redraws a component's children at each update, but not its shadow tree.
  const root = host.attachShadow({ mode: "open" });
  root.innerHTML = await (await fetch(new URL("view.html", import.meta.url))).text();
  const onBusy = (isBusy) => (document.getElementById("inputs").inert = isBusy);
  const view = (window.view = new View(root, { ...gradio, onBusy }));
  watch("value", () => view.receive(props.value));
  watch("sound", () => view.offerSound(props.sound));
  view.offerSound(props.sound);
}
