// Users' own text, as Markdown. The service reads it into a tree, and until that comes it is shown as typed.

import { call } from "./api.js";
import { h, patch } from "./dom.js";

const LONGEST = 20_000; // characters; the service reads no more
const REMEMBERED = 500;
const MARKS = /[*_`#[<>|~]|^\s*([-+]|\d+[.)])\s/m;

const known = new Map();
let texts = 0;

function build(node) {
  if (typeof node === "string") return node;
  const { tag, children, href, value } = node;
  return h(tag, { value, ...(href && { href, target: "_blank", rel: "noopener noreferrer" }) }, children.map(build));
}

function remember(text) {
  const entry = { key: `prose ${texts++}`, tree: [text] };
  if (known.size >= REMEMBERED) known.delete(known.keys().next().value);
  known.set(text, entry);
  function show(tree) {
    entry.tree = tree;
    for (const element of document.querySelectorAll(`[data-key="${entry.key}"]`)) patch(element, tree.map(build));
  }
  if (text.length <= LONGEST && MARKS.test(text)) {
    call("POST", "/markdown", { body: { text } }).then(show, () => known.delete(text));
  }
  return entry;
}

export function prose(text, kind) {
  if (!text) return null;
  const { key, tree } = known.get(text) ?? remember(text);
  return h("div.prose", { key, class: kind }, tree.map(build));
}
