// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Plays the open recording, and shows a video's picture at the same time.

import { address, call, LostError } from "./api.js";
import { $, setText } from "./common.js";

const STEP_BACK_S = 3;
const FRAME_S = 1 / 25;

export class Player {
  #audio = $("player");
  #picture = $("picture");
  #onTime;
  #recording;
  #key;
  // Where the page itself has sent the player, and where that is to stop and go back.
  #target = 0;
  #until = null;
  #pictureAt;

  // `onTime` gets the seconds, and whether the text should follow, or even jump there.
  constructor(onTime) {
    const audio = this.#audio;
    this.#onTime = onTime;
    audio.onplay = () => {
      const tick = () => {
        this.#tell();
        if (!audio.paused) requestAnimationFrame(tick);
      };
      tick();
    };
    audio.onpause = () => (this.#until = null);
    audio.onseeking = () => {
      const hasJumped = Math.abs(audio.currentTime - this.#target) > 0.05;
      if (hasJumped) [this.#until, this.#target] = [null, NaN];
      this.#tell(hasJumped);
    };
    $("speed").onchange = () => {
      audio.playbackRate = audio.defaultPlaybackRate = Number($("speed").value);
    };
    $("speed").onchange();
    this.#picture.onload = () => this.#showPicture();
  }

  get isPlaying() {
    return !this.#audio.paused;
  }

  get url() {
    return this.#audio.getAttribute("src");
  }

  // Without a `recording`, `absence` says why.
  async load(recording, absence) {
    const key = recording && address("sound", recording);
    if (!key) setText($("no-sound"), absence);
    if (key === this.#key) return;
    [this.#key, this.#recording, this.#target] = [key, recording, 0];
    this.#audio.removeAttribute("src");
    this.#audio.load();
    this.#onTime(0);
    this.#audio.hidden = this.#picture.hidden = true;
    if (!key) return;
    setText($("no-sound"), "The sound is being prepared…");
    const answer = await call("prepare", recording).catch((error) => error);
    if (key !== this.#key) return;
    if (answer instanceof LostError) this.#key = null;
    setText($("no-sound"), answer.message);
    if (answer instanceof Error) return;
    Object.assign(this.#audio, { src: key, hidden: false, currentTime: this.#target });
    [this.#picture.hidden, this.#pictureAt] = [!answer.has_picture, NaN];
    this.#showPicture();
  }

  #tell(hasJumped = false) {
    const { currentTime: seconds, paused } = this.#audio;
    if (this.#until !== null && seconds >= this.#until) {
      this.#audio.pause();
      return this.seek(this.#target);
    }
    const follows = hasJumped || (!paused && this.#until === null);
    // A player may round a word's start down, to the end of the word before.
    this.#onTime(seconds + 0.001, follows, hasJumped);
    this.#showPicture();
  }

  // One frame is asked for at a time, so a slow connection gets fewer.
  #showPicture() {
    const [picture, at] = [this.#picture, this.#audio.currentTime];
    if (picture.hidden || !picture.complete) return;
    if (Math.abs(at - this.#pictureAt) < FRAME_S) return;
    this.#pictureAt = at;
    picture.src = address("picture", { ...this.#recording, at });
  }

  seek(seconds) {
    this.#until = null;
    this.#audio.currentTime = this.#target = seconds;
    this.#onTime(seconds);
  }

  // With `until`, it plays to there and comes back.
  play(until = null) {
    const audio = this.#audio;
    if (!this.url) return;
    if (audio.error) {
      // The page's program may have been away.
      const seconds = audio.currentTime;
      audio.load();
      audio.currentTime = seconds;
    }
    this.#until = until && Math.min(until, (audio.duration || Infinity) - 0.1);
    // It is refused if the user pauses before the sound has loaded.
    audio.play().catch(() => {});
  }

  pause() {
    this.#audio.pause();
  }

  toggle() {
    if (this.isPlaying) this.pause();
    else this.play();
  }

  stepBack() {
    const seconds = Math.max(0, this.#audio.currentTime - STEP_BACK_S);
    this.seek(seconds);
    this.#onTime(seconds, true);
  }

  changeSpeed(steps) {
    const speed = $("speed");
    if (speed.options[speed.selectedIndex + steps]) speed.selectedIndex += steps;
    speed.onchange();
  }
}
