// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// The strip that shows who spoke when. It has a lane for each speaker.

import { clock, make } from "./common.js";

function drawLane(label, stretches, duration, color) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", `0 0 ${duration} 1`);
  svg.setAttribute("preserveAspectRatio", "none");
  const boxes = stretches.map(
    ({ start, end }) => `M${start} 0H${end ?? duration}V1H${start}Z`,
  );
  path.setAttribute("d", boxes.join(""));
  svg.append(path);
  const seconds = stretches.reduce((sum, s) => sum + (s.end ?? duration) - s.start, 0);
  const lane = make(
    "div",
    { className: "lane" },
    label,
    make("div", { className: "track" }, svg),
    make("span", { className: "total" }, clock(seconds)),
  );
  lane.style.setProperty("--speaker", color);
  return lane;
}

export class Strip {
  #element;
  #onRename;
  #duration = 0;

  constructor(element, { onSeek, onRename }) {
    this.#element = element;
    this.#onRename = onRename;
    element.onclick = ({ target, clientX }) => {
      const box = target.closest(".track")?.getBoundingClientRect();
      if (box) onSeek(((clientX - box.left) / box.width) * this.#duration);
    };
  }

  draw({ segments, warnings, duration }, speakers) {
    this.#duration = duration;
    const lanes = [...speakers].map(([id, { label, color }]) => {
      const button = make(
        "button",
        {
          className: "name",
          title: "Rename or merge",
          onclick: () => this.#onRename(id),
        },
        make("bdi", {}, label),
      );
      return drawLane(
        button,
        segments.filter((s) => s.speaker === id),
        duration,
        color,
      );
    });
    const stretches = warnings.filter((warning) => warning.start != null);
    if (stretches.length) {
      const label = make("span", { className: "name" }, "Warnings");
      lanes.push(drawLane(label, stretches, duration, "var(--warning)"));
    }
    this.#element.replaceChildren(...lanes);
  }

  follow(seconds) {
    this.#element.style.setProperty("--played", seconds / this.#duration || 0);
  }
}
