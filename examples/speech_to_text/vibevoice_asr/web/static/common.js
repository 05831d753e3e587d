// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// What all parts of the page share.

export const $ = (id) => document.getElementById(id);

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

// A screen reader reads a message out each time that it is set.
export function setText(element, text = "") {
  if (element.textContent !== text) element.textContent = text;
}

// Those that stay are not moved, since that would take the focus from them.
export function setChildren(element, children) {
  const kept = new Set(children);
  for (const child of [...element.children]) if (!kept.has(child)) child.remove();
  let next = element.firstChild;
  for (const child of children) {
    if (child === next) next = child.nextSibling;
    else element.insertBefore(child, next);
  }
}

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
