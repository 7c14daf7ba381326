// Buttons that change something. A press counts only if the person can have meant that very button:
// not the second half of a double click, not a held key, and not just after the button came under the pointer.

import { h } from "../shared/dom.js";

const SETTLE_MS = 500;

const places = new WeakMap();
const timers = new WeakMap();
let lastPress = -Infinity;

function hold(button) {
  button.ariaDisabled = "true";
  clearTimeout(timers.get(button));
  timers.set(
    button,
    setTimeout(() => (button.ariaDisabled = null), SETTLE_MS),
  );
}

/** Briefly disables the buttons that are new or have moved, unless the reader moved them, as by scrolling. */
function measure(byReader) {
  for (const button of document.querySelectorAll("button.guarded")) {
    const [before, now] = [places.get(button), button.getBoundingClientRect()];
    if (before && Math.hypot(now.x - before.x, now.y - before.y) <= now.height / 2) continue;
    places.set(button, now);
    if (!before || !byReader) hold(button);
  }
}

/** Briefly disables every guarded button, for when something that covered the page has gone. */
export const holdAll = () => document.querySelectorAll("button.guarded").forEach(hold);

new MutationObserver(() => measure(false)).observe(document.body, {
  subtree: true,
  childList: true,
  characterData: true,
});
for (const type of ["scroll", "resize", "toggle"]) addEventListener(type, () => measure(true), true);
addEventListener(
  "keydown",
  (event) => event.repeat && event.key === "Enter" && !event.target.matches("textarea") && event.preventDefault(),
  true,
);

/** A button whose `onclick` runs only for a press that was meant. A new `key` makes it a new button. */
export function guarded(label, { onclick, ...attributes }) {
  function press(event) {
    const button = event.currentTarget;
    if (event.detail <= 1 && !button.ariaDisabled && !button.ariaBusy) {
      lastPress = event.timeStamp;
      return onclick?.(event);
    }
    event.preventDefault();
    const repeated = event.detail > 1 || button.ariaBusy || event.timeStamp - lastPress < SETTLE_MS;
    if (!repeated) document.dispatchEvent(new Event("ignored"));
  }
  return h("button.guarded", { type: "button", ...attributes, onclick: press }, label);
}

/** The second half of a double click that opened the dialog must not take the focus, tick a box or close it. */
export function ignoreOpeningClick(dialog) {
  let opening = true;
  function ignore(event) {
    opening &&= event.detail !== 1;
    if (!opening || event.detail < 2) return;
    event.preventDefault();
    event.stopPropagation();
  }
  for (const type of ["mousedown", "click"]) dialog.addEventListener(type, ignore, true);
}

/** Shows the button as busy, and takes no press of it, until the work is done. */
export async function pending(button, work) {
  button.ariaBusy = "true";
  try {
    return await work;
  } finally {
    button.ariaBusy = null;
  }
}
