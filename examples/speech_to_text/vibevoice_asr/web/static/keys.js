// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// The keyboard. A field keeps the keys that type, and a button its own two.

import { $ } from "./common.js";
import { rowOf } from "./text.js";

export function listenToKeys({ text, player, onEdit, onRename }) {
  const press = (id) => () => $(id).checkVisibility() && $(id).click();
  // By their place, since Alt makes other letters of them on a Mac.
  const withAlt = { KeyK: () => player.toggle(), KeyJ: () => player.stepBack() };
  const row = () => rowOf(text.cursor) ?? text.rows[0];
  const inText = {
    ArrowUp: () => text.moveByRows(-1),
    ArrowDown: () => text.moveByRows(1),
    ArrowLeft: () => text.moveByWords(isRightToLeft() ? 1 : -1),
    ArrowRight: () => text.moveByWords(isRightToLeft() ? -1 : 1),
    Home: () => text.moveToRow(0),
    End: () => text.moveToRow(text.rows.length - 1),
    Enter: () => onEdit(row()),
  };
  const isRightToLeft = () => text.cursor?.matches(":dir(rtl)");
  const anywhere = {
    "-": () => player.changeSpeed(-1),
    "+": () => player.changeSpeed(1),
    d: press("doubtful"),
    a: press("accept"),
    f: press("find"),
    n: () => onRename(row()?.segment.speaker),
  };

  function choose({ key, code, target, altKey, ctrlKey, metaKey, shiftKey }) {
    if (altKey) return !ctrlKey && withAlt[code];
    if (key === " " && target === $("speed")) return () => player.toggle();
    if (target.closest("input, textarea, select, dialog, .segment form")) return;
    const letter = key.toLowerCase();
    if (ctrlKey || metaKey)
      return { z: press(shiftKey ? "redo" : "undo"), y: press("redo") }[letter];
    if (key === " ") return !target.matches("button, audio") && (() => player.toggle());
    const isInText = target === $("text") || target === document.body;
    return (isInText && !shiftKey && inText[key]) || anywhere[letter];
  }

  addEventListener("keydown", (event) => {
    const action = event.key && !event.isComposing && choose(event);
    if (!action) return;
    event.preventDefault();
    action();
  });

  // After a click, the space bar is meant for the player, and not for that button.
  function leaveButton({ target, detail }) {
    if (detail && target.matches("button:not(form *, #finder *)"))
      $("text").focus({ preventScroll: true });
  }
  addEventListener("click", leaveButton, { capture: true });
}
