// An attempt's changes: the list of its files for a card, and the diff itself.

import { workHref } from "../shared/address.js";
import { get, may, path, unlessRefused } from "../shared/api.js";
import { h, patch } from "../shared/dom.js";
import { andMore, icon } from "../shared/parts.js";
import { count, number } from "../shared/words.js";

const LISTED = 6; // files on a card
const OPEN_LINES = 2000; // further files start folded, and are drawn when they are opened
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069]/g;

/** Reading diffs and logs takes the role that judges them. */
export const mayReadWork = () => may("accept");

/** The changed files, without their lines. Null if none are stored. */
export async function readOutline({ plan, id, attempts_total }, attempt) {
  if (!attempts_total || !mayReadWork()) return null;
  const found = await get(path("plans", plan, "tasks", id, "diff"), { attempt, text: false }).catch(unlessRefused);
  return found?.attempt ? found : null;
}

/** Control and direction characters could make code read as something that it is not. */
const spelled = (text) => text.replace(INVISIBLE, (found) => `‹U+${found.charCodeAt().toString(16).padStart(4, "0")}›`);

const counts = ({ added, removed }) =>
  h("span.lines", h("ins", `+${number(added)}`), " ", h("del", `−${number(removed)}`));

const name = (file) => [
  h("code", spelled(file.path)),
  file.test && h("span.mark.test", "test"),
  file.change !== "changed" && h("span.mark", { class: file.change }, file.change),
  counts(file),
];

export const verdict = (check) =>
  h(
    "p.verdict",
    check && icon(check.passed ? "succeeded" : "failed"),
    check
      ? h(
          "span",
          h("b", check.passed ? "Check passed" : "Check failed"),
          " ",
          h(
            "span.muted",
            check.summary.split("`").map((part, at) => (at % 2 ? h("code", part) : part)),
          ),
        )
      : h("span.muted", "No check was run."),
  );

export function outline(task, found) {
  if (!found) return null;
  const { attempt, files, check, since } = found;
  const link = (tab, text) => h("a", { href: workHref(task, attempt, tab) }, text);
  const row = (file) => h("li.file", name(file));
  return h(
    "div.outline",
    h("a", { href: workHref(task, attempt), tabindex: -1 }, h("ul", files.slice(0, LISTED).map(row))),
    h("p.muted", files.length ? andMore(LISTED, files.length) : "It changed nothing."),
    verdict(check),
    h(
      "p.links",
      link("", "Read the changes"),
      since && link("since", `Since attempt ${since.attempt}`),
      link("log", "Log"),
    ),
  );
}

/** A file's lines, each with its number: in the old file if it was removed, and otherwise in the new one. */
function* linesOf({ text }) {
  let before, after;
  for (const line of text.split(/\r?\n/).slice(0, -1)) {
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (hunk) [before, after] = hunk.slice(1).map(Number);
    if (hunk || after === undefined || line[0] === "\\") {
      if (!/^(diff --git|index|---|\+\+\+|(new|deleted) file mode 100644|similarity)/.test(line)) yield { line };
      continue;
    }
    yield { line, at: line[0] === "-" ? before : after };
    if (line[0] !== "+") before++;
    if (line[0] !== "-") after++;
  }
}

/** Only a file's first number is a stop for Tab. The arrows reach the others. */
function step(event) {
  const way = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!way) return;
  const stops = [...event.currentTarget.querySelectorAll("button")];
  stops[stops.indexOf(event.target) + way]?.focus();
  event.preventDefault();
}

function code(file, quote) {
  let stops = 0;
  function row({ line, at }) {
    if (at === undefined) return h("div.hunk", spelled(line));
    const place = `${file.path}:${at}${line[0] === "-" ? " (removed)" : ""}`;
    const onclick = () => quote(`${place}\n> ${line.slice(1).trim()}\n\n`);
    return h(
      "div",
      { class: { "+": "added", "-": "deleted" }[line[0]] },
      quote ? h("button", { onclick, tabindex: stops++ ? -1 : 0, "aria-label": `Quote ${place}` }, at) : h("i", at),
      h("span.sign", line[0]),
      h("span", spelled(line.slice(1))),
    );
  }
  const rows = [...linesOf(file)].map(row);
  const element = h(
    "div.code",
    rows,
    file.cut && h("p.hunk.error", "The rest of this file's diff was too long to store."),
  );
  element.onkeydown = step;
  return element;
}

/** With `quote`, a line's number is a button that passes the line to it. */
export function diff(files, quote) {
  let room = OPEN_LINES;
  function entry(file) {
    const body = h("div");
    const fill = () => body.firstChild || patch(body, code(file, quote));
    const open = (room -= file.text.split("\n").length) >= 0 || file === files[0];
    if (open) fill();
    return h("details.card", { open: open && "", ontoggle: fill }, h("summary.file", name(file)), body);
  }
  const sum = (field) => files.reduce((total, file) => total + file[field], 0);
  const hint = quote && files.length > 0 && " · Press a line's number to quote it in your feedback.";
  return [
    h("p.muted", `${count(files.length, "file")} `, counts({ added: sum("added"), removed: sum("removed") }), hint),
    files.map(entry),
  ];
}
