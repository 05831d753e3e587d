// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// The dialogs: a speaker's name, a transcript's recording, and downloads.

import { post } from "./api.js";
import { $, count, describeSpeakers, make, setText } from "./common.js";

const DOWNLOAD_MS = 60000;

// It closes once `onSubmit` has worked, unless that returns something to say.
function show(dialog, onSubmit, saying = "") {
  const form = dialog.firstElementChild;
  const [output, alert] = ["output", ".error"].map((s) => form.querySelector(s));
  async function attempt(action) {
    setText(alert);
    try {
      const report = await action();
      setText(output, report);
      if (!report) dialog.close();
    } catch (error) {
      setText(output);
      setText(alert, error.message);
    }
  }
  form.onreset = (event) => {
    event.preventDefault();
    dialog.close();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    attempt(() => onSubmit(event.submitter));
  };
  setText(output, saying);
  setText(alert);
  dialog.showModal();
  return attempt;
}

// An edit is of the version that the dialog was opened on, or else was refused on.
function makeEdit(work) {
  let seen = work.item;
  return (edit) => work.edit(edit, seen).finally(() => (seen = work.item));
}

export function askName(work, speaker) {
  const speakers = describeSpeakers(work.item.transcript);
  const [{ label }, edit] = [speakers.get(speaker), makeEdit(work)];
  const others = [...speakers].filter(([id]) => id !== speaker);
  $("new-name").value = label;
  $("merge").replaceChildren(
    new Option("Nobody", ""),
    ...others.map(([id, other]) => new Option(other.label, id)),
  );
  const attempt = show($("rename"), () => {
    const [typed, other] = [$("new-name").value.trim(), $("merge").value];
    const name = other && typed === label ? speakers.get(other).label : typed;
    const joined = other ? [speaker, other] : [speaker];
    const now = describeSpeakers(work.item.transcript);
    if (!joined.every((id) => now.has(id)))
      throw new Error("Another tab or program has renamed this speaker meanwhile.");
    return edit({ kind: "rename", speakers: joined, name });
  });
  $("new-name").select();
  $("by-voice").hidden = !work.state.names.length;
  const ask = ($("by-voice").onclick = () =>
    attempt(async () => {
      setText($("rename").querySelector("output"), "Listening…");
      const { name } = await post("recognize", { id: work.item.id, speaker });
      // The dialog may be about someone else by now.
      if ($("by-voice").onclick !== ask) return " ";
      if (!name) return "It is none of the people who are named in this folder.";
      $("new-name").value = name;
      $("new-name").focus();
      return `This sounds like ${name}.`;
    }));
}

// `added` is the id of a recording that the user may have taken for this transcript's.
export function askRecording(work, added, onOpen) {
  const [{ recordings }, edit] = [work.state, makeEdit(work)];
  $("recordings").replaceChildren(...recordings.map((r) => new Option(r.name, r.id)));
  $("recordings").value = added ?? work.item.recording?.id;
  const { name } = recordings.find(({ id }) => id === added) ?? {};
  $("open-added").hidden = !added;
  $("open-added").onclick = () => {
    $("recording").close();
    onOpen();
  };
  const doubt = work.item.names_recording
    ? `${name} is not the file that this transcript was made from.`
    : `This transcript does not say whether it was made from ${name}.`;
  show(
    $("recording"),
    () => edit({ kind: "recording", recording: $("recordings").value }),
    `${added ? doubt : ""} Use a recording only if it has the same sound at the same ` +
      "times, as a converted copy does.",
  );
}

function describeRedaction({ found, similar }) {
  const list = (counts) =>
    Object.entries(counts).map(([word, times]) => `${word}: ${count(times, "time")}`);
  const left = list(similar);
  if (left.length) left.unshift("\nThese are alike, and were left in:");
  return ["Taken out:", ...list(found), ...left].join("\n");
}

// The list of names to take out serves for all transcripts, so it gains those of each.
// One that the user has deleted from it is not offered again.
const offered = new Set();
function offerNames(transcript) {
  const lines = $("redacted").value.split("\n").filter(Boolean);
  for (const [name, { label }] of describeSpeakers(transcript)) {
    if (name !== label || offered.has(name)) continue;
    offered.add(name);
    lines.push(`${name} -> P${offered.size}`);
  }
  $("redacted").value = lines.map((line) => `${line}\n`).join("");
}

export function askFormat(work, soundUrl) {
  const { id, name, transcript } = work.item;
  const save = (href, download) => make("a", { href, download }).click();
  $("sound").hidden = !soundUrl;
  offerNames(transcript);
  show($("formats"), async ({ value: format }) => {
    if (format === "flac")
      return save(soundUrl, name.replace(/.*\/|json$/gi, "") + format);
    const names = $("redact").checked ? $("redacted").value : null;
    const answer = await post("export", { id, format, names });
    const bytes = Uint8Array.from(atob(answer.data), (letter) => letter.charCodeAt(0));
    const type = "application/octet-stream";
    const url = URL.createObjectURL(new Blob([bytes], { type }));
    save(url, answer.name);
    setTimeout(() => URL.revokeObjectURL(url), DOWNLOAD_MS);
    return answer.found && describeRedaction(answer);
  });
}
