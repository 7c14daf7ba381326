// The inbox: all that waits for a person, across plans.

import { list } from "../shared/api.js";
import { h, patch } from "../shared/dom.js";
import { keepFresh } from "../shared/live.js";
import { icon, showMore } from "../shared/parts.js";
import { keepScroll } from "../shared/place.js";
import { number } from "../shared/words.js";
import { need, retryAll, viewReader } from "./needs.js";

const PAGE = 20;
const WATCHED = 100; // items that are always read, so that the list of plans can show what each plan needs

/** As last read. The document gets the event "inbox" after each read. */
export const inbox = { items: [], total: 0, more: false };
let [listed, poke] = [PAGE];

/** Goes on in a hidden tab too, so that its title calls the person back. */
export function watchInbox() {
  async function read() {
    Object.assign(inbox, await list("/inbox", "items", Math.max(listed, WATCHED)));
    document.dispatchEvent(new Event("inbox"));
  }
  poke = keepFresh(read, new AbortController().signal, { pollMs: 1500, hiddenMs: 20_000 });
}

export function showInbox(root, left) {
  const [withViews, scroll] = [viewReader(left), keepScroll(root, "page")];
  let drawn = 0;
  function more() {
    listed += PAGE;
    poke();
  }
  async function draw() {
    const own = performance.now();
    const shown = await withViews(inbox.items.slice(0, listed));
    if (left.aborted || own < drawn) return; // a later read has overtaken this one
    drawn = own;
    patch(root, page(shown, more));
    scroll();
  }
  document.addEventListener("inbox", () => draw().catch(console.warn), { signal: left });
  poke();
}

function page(items, more) {
  const { total, more: uncounted } = inbox;
  return h(
    "div.inbox",
    h(
      "header",
      h("h1", "Inbox"),
      h("p.muted", total > 0 && `${number(total)}${uncounted ? "+" : ""} waiting, first what holds up the most`),
      h("div.buttons", retryAll(inbox.items, { withPlan: true })),
    ),
    total > 0
      ? h(
          "ul.card",
          { "aria-label": "Needs a person" },
          items.map((item) => need(item, { withPlan: true })),
        )
      : h(
          "div.card.empty",
          icon("succeeded"),
          h("b", "Nothing waits for a person."),
          h("p.muted", "Questions, reviews, approvals and failures come here."),
        ),
    total > items.length && showMore(total, more),
  );
}
