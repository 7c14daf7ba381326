// What waits for a person, each with the buttons that settle it.

import { actionButton, taskButtons } from "../actions/buttons.js";
import { href, taskHref } from "../shared/address.js";
import { get, path, unlessRefused } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { icon, taskName } from "../shared/parts.js";
import { prose } from "../shared/prose.js";
import { count, sentence } from "../shared/words.js";
import { outline, readOutline } from "../work/changes.js";

const KEPT_MS = 30_000;

const keyOf = ({ plan, task, attempt, reason }) => JSON.stringify([plan, task, attempt, reason.code, reason.action]);

/** Gives a function that adds to each item the `view` of the task that it acts on, for its text and its buttons. */
export function viewReader(left) {
  let views = new Map();
  function forget({ detail: acted }) {
    views = new Map([...views].filter(([, { view }]) => view?.plan !== acted?.plan || view?.id !== acted?.id));
  }
  document.addEventListener("acted", forget, { signal: left });

  async function read(item) {
    const [{ plan, task }, key] = [item.reason.action ?? {}, keyOf(item) + item.reason.message];
    const known = views.get(key);
    if (known?.at > performance.now() - KEPT_MS) return [key, known];
    const view = task && (await get(path("plans", plan, "tasks", task)).catch(unlessRefused));
    if (view?.review) view.outline = await readOutline(view, view.attempts_total);
    return [key, { view, at: performance.now() }];
  }

  return async (items) => {
    const found = await Promise.all(items.map(read));
    views = new Map(found);
    return items.map((item, at) => ({ ...item, view: found[at][1].view }));
  };
}

function buttons({ reason: { action }, view }) {
  if (!action) return null;
  if (!action.task) return actionButton(action.verb, action);
  return view && taskButtons(view, { settling: true });
}

/** What is asked, and the text to judge. Both come from the `view` that the buttons act on. */
function words({ reason, view }) {
  if (view?.question) return [view.review ? "Its work waits for review." : "Its agent has a question.", view.question];
  return [sentence(reason), reason.action?.verb === "approve" && view?.description];
}

export function need(item, { withPlan = false } = {}) {
  const { plan, task, holds_up, view } = item;
  const [asked, text] = words(item);
  return h(
    "li.need",
    { key: keyOf(item), tabindex: -1 },
    icon(item.reason.code === "failed" ? "failed" : "person"),
    h(
      "div",
      task ? h("a", { href: taskHref(task, plan) }, taskName(task, (view ?? item).title)) : h("b", "The whole plan"),
      h(
        "p.muted",
        withPlan && [h("a", { href: href({ plan }) }, plan), " · "],
        asked,
        holds_up > 0 && ` It holds up ${count(holds_up, "task")}.`,
      ),
      prose(text, "quote"),
      item.reason.command && h("pre", item.reason.command),
      view?.review && outline(view, view.outline),
    ),
    h("div.buttons", buttons(item)),
  );
}

/** A button for each plan that has several failed tasks among these items. */
export function retryAll(items, { withPlan = false } = {}) {
  const failed = Map.groupBy(
    items.filter((item) => item.reason.code === "failed"),
    (item) => item.plan,
  );
  return [...failed].map(
    ([plan, own]) =>
      own.length > 1 && actionButton("retry_all", { plan }, withPlan ? { label: `Retry all in ${plan}` } : {}),
  );
}
