// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// What all parts of the view share.

// Children are nodes or plain text, so nothing that a user wrote is read as HTML.
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function clock(seconds) {
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  const pad = (number) => String(number).padStart(2, "0");
  const start = hours ? `${hours}:${pad(minutes)}` : minutes;
  return `${start}:${pad(Math.floor(seconds % 60))}`;
}

const COLORS = [
  "#4f6df5",
  "#d9730d",
  "#12996b",
  "#c93d8c",
  "#8b5cf6",
  "#0e93b5",
  "#a68a0d",
  "#d64545",
];

// Each speaker's `label` and `color`, in the order in which they first speak.
export function describeSpeakers({ segments, known_speaker_names: names }) {
  const speakers = new Map();
  for (const { speaker } of segments) {
    if (!speaker || speakers.has(speaker)) continue;
    const isNumber = /^\d+$/.test(speaker) && !names.includes(speaker);
    const label = isNumber ? `Speaker ${speaker}` : speaker;
    speakers.set(speaker, { label, color: COLORS[speakers.size % COLORS.length] });
  }
  return speakers;
}

export function speakerOptions(speakers, selected) {
  return [...speakers].map(
    ([id, { label }]) => new Option(label, id, false, id === selected),
  );
}
