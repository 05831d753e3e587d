// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Joins the page's parts, and keeps them in step with the folder.

import { Adding } from "./adding.js";
import { LostError, makeQueue, post } from "./api.js";
import { $, clock, count, describeSpeakers, setText } from "./common.js";
import { askFormat, askName, askRecording } from "./dialogs.js";
import { Doubts } from "./doubts.js";
import { Editors } from "./editors.js";
import { Finder } from "./finder.js";
import { listenToKeys } from "./keys.js";
import { describeRun, List } from "./list.js";
import { Player } from "./player.js";
import { Strip } from "./strip.js";
import { Text } from "./text.js";
import { Work } from "./work.js";

const NOTHING = { duration: 0, segments: [], warnings: [], known_speaker_names: [] };
const CHANGED =
  "Another tab or program has changed this transcript. This is its latest.";
const POLL_MS = 1000;
const BUSY_POLL_MS = 300;

// Why the user's last action failed, and why the folder cannot be asked.
let [failure, outage] = [null, null];
let shown = {};

const tell = (notice) => setText($("notice"), notice);

async function attempt(action) {
  failure = null;
  tell("");
  try {
    await action();
  } catch (error) {
    failure = error;
  }
  drawError();
}

// For an action that what is being typed must come before.
const inTurn = makeQueue();
const change = (action, closes) =>
  attempt(() => inTurn(() => editors.save(closes).then(action)));

async function open(id) {
  // What cannot be saved now comes back with its transcript.
  await editors.save(true).catch(() => {});
  await work.open(id);
  // During a recording, the focus stays on Stop.
  if (work.run?.state !== "recording") $("text").focus();
  $("view").scrollIntoView({ block: "nearest" });
}

const onEdit = (row) => editors.edit(row);
const onRename = (speaker) =>
  speaker && work.isEditable && change(() => askName(work, speaker));

const work = new Work((byOthers) => {
  if (byOthers) tell(CHANGED);
  draw();
});
const list = new List($("entries"), (id) => attempt(() => open(id)));
const player = new Player((seconds, follows, hasJumped) => {
  strip.follow(seconds);
  if (follows) text.follow(seconds, hasJumped);
});
const strip = new Strip($("strip"), {
  onSeek(seconds) {
    text.follow(seconds, true);
    player.seek(seconds);
    player.play();
  },
  onRename,
});
const text = new Text({
  onMove(seconds) {
    player.seek(seconds);
    doubts.pick(text.cursor);
  },
  onPlay: () => player.play(),
  onEdit,
  onRename,
});
const editors = new Editors(work, text, attempt);
const doubts = new Doubts(work, text, player, change);
const finder = new Finder(work, text, { attempt, change, tell });
const pause = () => player.pause();
const adding = new Adding(work, {
  attempt,
  change,
  open,
  tell,
  pause,
  draw: drawError,
});
listenToKeys({ text, player, onEdit, onRename });

$("undo").onclick = () => change(() => work.step(-1));
$("redo").onclick = () => change(() => work.step(1));
$("download").onclick = () => change(() => askFormat(work, player.url));
$("choose").onclick = () => change(() => askRecording(work));
$("show-keys").onclick = () => $("keys").showModal();
$("cancel").onclick = () => attempt(() => post("cancel", { id: work.item.id }));
onhashchange = () => attempt(() => open(location.hash.slice(1)));

function drawError() {
  const { item, state } = work;
  const message = adding.problem || (failure ?? outage)?.message;
  setText($("error"), message || item.error || state.failures[item.id]);
}

function drawTranscript(transcript) {
  const { run, item } = work;
  // What is still to come is not missing yet.
  const warnings = transcript.warnings.filter(({ code }) => !run || code !== "stopped");
  const speakers = describeSpeakers(transcript);
  strip.draw({ ...transcript, warnings }, speakers);
  text.draw({ ...transcript, warnings }, speakers, run && !player.isPlaying);
  editors.place(speakers);
  doubts.draw();
  finder.search().catch(() => {});
  const facts = [
    clock(transcript.duration),
    transcript.segments.length ? count(speakers.size, "speaker") : "no speech",
    warnings.length && count(warnings.length, "warning"),
    transcript.is_incomplete && "incomplete",
    item.recording && `sound from ${item.recording.name}`,
  ];
  const without = run || item.error ? "" : "Not transcribed yet";
  setText($("facts"), work.isEditable ? facts.filter(Boolean).join(" · ") : without);
}

function drawRun({ state, is_live, done, duration }) {
  const isRecording = state === "recording";
  const then = isRecording && !is_live ? ". It is transcribed when you stop." : "";
  setText($("status"), describeRun(work.run) + then);
  $("cancel").hidden = $("progress").hidden = isRecording;
  if (duration) $("progress").value = done / duration;
  else $("progress").removeAttribute("value");
}

function draw() {
  const { state, item, run } = work;
  const focused = document.activeElement;
  if (item.id !== shown.id) history.replaceState(null, "", `#${item.id ?? ""}`);
  document.title = [item.name, "VibeVoice-ASR"].filter(Boolean).join(" · ");
  setText($("note"), state.note);
  setText($("folder"), `Saved in ${state.folder}`);
  setText($("name"), item.name);
  $("view").classList.toggle("empty", !item.name);
  $("view").classList.toggle("editable", work.isEditable);
  $("undo").disabled = !work.canStep(-1);
  $("redo").disabled = !work.canStep(1);
  $("running").hidden = !run;
  if (run) drawRun(run);
  list.draw(state, item.id);
  adding.draw();
  drawError();
  player.load(run?.state === "recording" ? null : item.recording, item.absence);

  // An earlier transcript stays in view until its successor has something to show.
  const draft = run?.transcript?.segments.length ? run.transcript : null;
  const transcript = draft ?? item.transcript ?? NOTHING;
  const now = { id: item.id, names: state.names.join("\n"), transcript };
  now.rest = JSON.stringify([item.recording, item.error, Boolean(run)]);
  if (now.names !== shown.names)
    $("names").replaceChildren(...state.names.map((name) => new Option(name)));
  if (now.id !== shown.id) text.clear();
  if (["id", "transcript", "rest"].some((name) => now[name] !== shown[name]))
    drawTranscript(transcript);
  shown = now;

  // The keyboard must not be left nowhere when a control goes or is moved.
  const next = focused.checkVisibility() && !focused.disabled ? focused : $("text");
  if (next !== document.activeElement) next.focus({ preventScroll: true });
}

for (;;) {
  try {
    await (work.state.key ? work.refresh() : work.open(location.hash.slice(1)));
    if (failure instanceof LostError) failure = null;
    outage = null;
    await editors.saveDue().catch((error) => (failure = error));
  } catch (error) {
    outage = error;
  }
  drawError();
  const isBusy = Object.keys(work.state.runs).length;
  await new Promise((resolve) => setTimeout(resolve, isBusy ? BUSY_POLL_MS : POLL_MS));
}
