// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Joins the view's parts. The updates that it gets are described in `actions.py`.

import { clock, describeSpeakers, make, speakerOptions } from "./common.js";
import { record } from "./microphone.js";
import { Strip } from "./strip.js";
import { Text } from "./text.js";
import { Work } from "./work.js";

const NOTHING = { duration: 0, segments: [], warnings: [], known_speaker_names: [] };
const LOST = "The page's own program does not answer. Your transcript is still here.";
// A recording belongs to a transcript if their durations differ by less than this.
const SAME_DURATION_S = 0.5;
// A transcription sends several updates a second, and Gradio does not say if they stop.
const SILENCE_MS = 15000;

const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const withoutWords = (segments) => segments.map(({ words, ...segment }) => segment);

export class View {
  #$;
  #gradio;
  #strip;
  #text;
  #work = new Work();
  #speakers;
  #audio;
  // The sound of the file in the drop zone.
  #offered = {};
  // While something runs: its `status`, its `progress`, and the `button` to `stop` it.
  #running = null;
  #silence;

  constructor(root, gradio) {
    const $ = (this.#$ = (id) => root.getElementById(id));
    const audio = (this.#audio = $("player"));
    const onSeek = (seconds) => this.#play(seconds);
    const onRename = (speaker) => this.#running || this.#askName(speaker);
    const onCorrect = (...edit) => this.#correct(...edit);
    this.#gradio = gradio;
    this.#strip = new Strip($("strip"), { onSeek, onRename });
    this.#text = new Text($("text"), { onSeek, onRename, onCorrect });

    const followPlayer = () => {
      this.#follow(audio.currentTime, false);
      if (!audio.paused) requestAnimationFrame(followPlayer);
    };
    audio.onplay = followPlayer;
    audio.onseeking = () => this.#follow(audio.currentTime, true);
    // The copy of the sound goes when the page's program ends.
    audio.onerror = () => {
      if (this.#offered.url === this.#work.current.sound?.url) this.#offered = {};
      this.#work.current.sound = null;
      this.#draw();
    };
    $("stop").onclick = () => this.#running.stop();
    $("doubtful").onclick = () => this.#playNextDoubtful();
    $("undo").onclick = () => {
      this.#work.undo();
      this.#draw();
    };
    $("formats").onclick = ({ target }) => target.value && this.#download(target.value);
    $("view").onclick = ({ target }) => {
      if (!target.matches("summary")) $("download").open = false;
    };
    $("text").onkeydown = (event) => {
      if (event.key !== " " || event.target !== $("text") || !this.#work.current.sound)
        return;
      event.preventDefault();
      if (audio.paused) this.#play(audio.currentTime);
      else audio.pause();
    };
    this.#draw();
  }

  offerSound(sound) {
    if (sound.error || this.#$("error").textContent === this.#offered.error) {
      this.#tell(sound.error);
    }
    this.#offered = sound;
    this.#draw();
  }

  receive(update) {
    const { seconds_done: done, transcript } = update;
    const duration = transcript?.duration;
    clearTimeout(this.#silence);
    if (!update.done) this.#silence = setTimeout(() => this.#interrupt(), SILENCE_MS);
    this.#take(update, {
      status: duration
        ? `Transcribing: ${clock(done)} of ${clock(duration)}`
        : "Starting…",
      progress: duration ? done / duration : null,
      button: "Cancel",
      stop: this.#gradio.onCancel,
    });
  }

  #interrupt() {
    this.#take({ done: true, error: LOST });
  }

  async record(hotwords) {
    const run = { run: `recording ${Date.now()}`, name: "recording.flac" };
    let [last, isStopping] = [null, false];
    const onUpdate = (update) => {
      last = update;
      const time = clock(update.transcript?.duration ?? 0);
      const then = update.live === false ? " It is transcribed when you stop." : "";
      this.#take(
        { ...run, ...update },
        isStopping
          ? { status: "Finishing…", progress: null, button: "Cancel", stop }
          : { status: `Recording: ${time}.${then}`, button: "Stop", stop },
      );
      if (update.recording) this.#gradio.onRecorded(update.recording, update.live);
    };
    const stop = () => {
      isStopping = true;
      stopRecording();
      onUpdate(last);
    };
    let stopRecording;
    this.#take({}, { status: "Opening the microphone…", progress: null });
    try {
      stopRecording = await record(hotwords, {
        onUpdate,
        onLevel: (level) => (this.#$("level").value = Math.sqrt(level)),
        onLost: () => this.#interrupt(),
      });
    } catch (error) {
      const why = isSecureContext ? error.message : "It needs localhost or HTTPS";
      return this.#take({
        done: true,
        error: `The microphone cannot be used. ${why}.`,
      });
    }
    this.#audio.pause();
    this.#offered = {};
  }

  #take({ run, name, transcript, whole, saved, done, error }, running) {
    const work = this.#work;
    const [wasIdle, before] = [!this.#running, work.current?.run];
    // The open transcript stays until another has something to show.
    if (whole || transcript?.segments.some((segment) => !segment.is_gap)) {
      if (work.current?.run === run) work.current = { ...work.current, transcript };
      else work.replace({ run, name, transcript, saved });
    }
    this.#running = done ? null : running;
    this.#tell(error);
    this.#draw();
    const isAnother = work.current?.run !== before;
    if (isAnother) this.#$("text").scrollTop = done ? 0 : this.#$("text").scrollHeight;
    // On a phone, the view lies under the buttons.
    if (wasIdle || isAnother) this.#$("view").scrollIntoView({ block: "nearest" });
  }

  #tell(error) {
    const element = this.#$("error");
    // A screen reader reads it out each time that it is set.
    if (element.textContent !== (error ?? "")) element.textContent = error ?? "";
  }

  #draw() {
    const [$, { current, canUndo }, running] = [this.#$, this.#work, this.#running];
    const transcript = current?.transcript ?? NOTHING;
    if (
      current &&
      Math.abs(this.#offered.duration - transcript.duration) < SAME_DURATION_S
    ) {
      current.sound ??= this.#offered;
    }
    const sound = current?.sound;
    if (!sound) this.#audio.pause();
    else if (this.#audio.getAttribute("src") !== sound.url) this.#audio.src = sound.url;

    // What is still to come is not missing yet.
    const warnings = transcript.warnings.filter(
      ({ code }) => !running || code !== "stopped",
    );
    this.#speakers = describeSpeakers(transcript);
    this.#strip.draw({ ...transcript, warnings }, this.#speakers);
    this.#text.draw(
      { ...transcript, warnings },
      this.#speakers,
      running && this.#audio.paused,
    );

    const facts = [clock(transcript.duration), count(this.#speakers.size, "speaker")];
    if (!transcript.segments.length) facts[1] = "no speech";
    if (warnings.length) facts.push(count(warnings.length, "warning"));
    if (!running && (transcript.gaps?.length || transcript.finish_reason !== "stop"))
      facts.push("incomplete");
    if (sound && sound.name !== current.name) facts.push(`sound from ${sound.name}`);
    $("name").textContent = current?.name ?? "";
    $("facts").textContent = facts.join(" · ");
    $("view").classList.toggle("empty", !current);
    $("view").classList.toggle("silent", !sound);
    $("no-sound").textContent = this.#offered.pending
      ? "The sound is being prepared…"
      : "To listen, drop this transcript's recording on the page.";
    const doubtful = this.#text.doubtful.length;
    $("doubtful").textContent = count(doubtful, "doubtful word");
    $("doubtful").hidden = !doubtful;
    $("undo").hidden = !canUndo;
    Object.assign($("sound"), { href: sound?.url, download: this.#fileName("flac") });
    this.#drawRunning();
  }

  #drawRunning() {
    const [$, running] = [this.#$, this.#running];
    $("view").classList.toggle("running", Boolean(running));
    this.#gradio.onBusy(Boolean(running));
    for (const button of $("view").querySelectorAll(".edits"))
      button.disabled = Boolean(running);
    if (!running) return;
    $("status").textContent = running.status;
    $("stop").hidden = !running.stop;
    $("stop").textContent = running.button;
    $("progress").hidden = running.progress === undefined;
    $("level").hidden = !$("progress").hidden;
    if (running.progress == null) $("progress").removeAttribute("value");
    else $("progress").value = running.progress;
  }

  #follow(seconds, hasJumped) {
    // A player may round a word's start down, to the end of the word before.
    this.#text.follow(seconds + 0.001, hasJumped);
    this.#strip.follow(seconds);
  }

  #play(seconds) {
    this.#follow(seconds, true);
    this.#audio.currentTime = seconds;
    // It is refused if the user pauses before the sound has loaded.
    if (this.#work.current.sound) this.#audio.play().catch(() => {});
  }

  #playNextDoubtful() {
    const words = this.#text.doubtful;
    const next = words.find(({ start }) => start > this.#audio.currentTime + 0.001);
    this.#play((next ?? words[0]).start);
  }

  // Calls a function of `editing.py`. If that fails, it says why and returns nothing.
  async #call(name, parameters) {
    const answer = await this.#gradio.server[name](parameters).catch(() => null);
    this.#tell(answer ? answer.error : LOST);
    return answer?.result;
  }

  async #correct(segment, text, speaker) {
    const corrected = await this.#call("correct", {
      segment: { ...segment, speaker },
      text,
    });
    const before = this.#work.current.transcript;
    if (!corrected || !before.segments.includes(segment)) return false;
    const segments = before.segments.flatMap((s) => (s === segment ? corrected : s));
    const transcript = { ...before, segments: withoutWords(segments) };
    const outcome = before.gaps?.length
      ? await this.#call("review", { transcript })
      : {};
    if (!outcome || before !== this.#work.current.transcript) return false;
    this.#work.edit({ segments, ...outcome });
    this.#draw();
    return true;
  }

  #askName(speaker) {
    const $ = this.#$;
    const others = [...this.#speakers].filter(([id]) => id !== speaker);
    $("new-name").value = this.#speakers.get(speaker).label;
    $("merge").replaceChildren(new Option("Nobody", ""), ...speakerOptions(others));
    $("rename").returnValue = "";
    $("rename").onclose = () => {
      const typed = $("new-name").value.trim();
      const same = [...this.#speakers].find(([, { label }]) => label === typed);
      const name = $("merge").value || (same?.[0] ?? typed);
      if ($("rename").returnValue && name !== speaker) this.#rename(speaker, name);
    };
    $("rename").showModal();
    $("new-name").select();
  }

  async #rename(speaker, name) {
    const before = this.#work.current.transcript;
    const renamed = await this.#call("rename", {
      transcript: { ...before, segments: withoutWords(before.segments) },
      speaker,
      name,
    });
    if (!renamed || before !== this.#work.current.transcript) return;
    this.#work.edit({
      segments: before.segments.map((s, index) => ({
        ...s,
        speaker: renamed.speakers[index],
      })),
      known_speaker_names: renamed.known_speaker_names,
    });
    this.#draw();
  }

  #fileName(extension) {
    return `${this.#work.current?.name.replace(/\.\w+$/, "")}.${extension}`;
  }

  async #download(format) {
    const current = this.#work.current;
    const download = this.#fileName(format);
    const text = await this.#call("export", { transcript: current.transcript, format });
    if (text === undefined) return;
    const href = URL.createObjectURL(new Blob([text]));
    make("a", { href, download }).click();
    URL.revokeObjectURL(href);
    if (format === "json") current.saved = true;
  }
}
