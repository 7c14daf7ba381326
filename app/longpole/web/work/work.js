// One attempt's work: its changes, its check and its log, with the buttons that judge it.

import { ask, taskButtons } from "../actions/buttons.js";
import { here, href, workHref } from "../shared/address.js";
import { Refused, get, path } from "../shared/api.js";
import { h, patch } from "../shared/dom.js";
import { keepFresh } from "../shared/live.js";
import { badge, standing, taskName } from "../shared/parts.js";
import { prose } from "../shared/prose.js";
import { attemptName } from "../shared/words.js";
import { diff, verdict } from "./changes.js";

const LOG_KEPT = 1_000_000; // characters, as in the service
const NOT_SENT = "Its worker may send none, as with `longpole work --no-upload`.";

const note = (text) => h("p.card.note.muted", text);

export function showWork(root, left) {
  const { plan, task, attempt } = here();
  const url = (...rest) => path("plans", plan, "tasks", task, ...rest);
  const [head, tabs, body, foot] = [
    h("header"),
    h("nav.tabs", { "aria-label": "View" }),
    h("div"),
    h("footer.buttons"),
  ];
  root.append(h("div.work", head, tabs, body), foot);
  root.classList.add("judging");
  const log = { text: "", end: 0, cut: false, running: true };
  let view, changes, outline, refusal, drawn;

  const own = () => view.attempts.find((each) => each.attempt === attempt);
  /** The buttons act on the task's latest attempt, so they are offered only beside that one. */
  const isLatest = () => view.attempts_total === attempt;

  function quote(text) {
    const { text: field } = ask("send_back", view).form.elements;
    field.value = `${field.value.trimEnd()}\n\n${text}`.trimStart();
    field.dispatchEvent(new Event("input", { bubbles: true }));
    field.scrollTop = field.scrollHeight;
  }

  function drawLog() {
    const atEnd = root.scrollHeight - root.scrollTop - root.clientHeight < 40;
    patch(
      body,
      log.cut && h("p.muted", "The start of this log was cut."),
      log.text
        ? h("pre.log", log.text)
        : note(log.running ? "Nothing is printed yet." : `No log is stored. ${NOT_SENT}`),
    );
    if (atEnd) root.scrollTop = root.scrollHeight;
  }

  function content(tab, quoting) {
    if (!changes.attempt) return note(`No changes are stored. ${NOT_SENT}`);
    if (tab === "check") return [verdict(changes.check), changes.check?.output && h("pre.log", changes.check.output)];
    const since = tab === "since" && changes.since;
    const feedback =
      since &&
      view.notes.findLast((each) => each.kind === "answer" && new Date(each.at) <= new Date(own()?.started_at));
    return [
      feedback && h("div.card.note", h("b", "The feedback was"), prose(feedback.text, "quote")),
      diff((since || changes).files, quoting && quote),
    ];
  }

  function draw() {
    if (left.aborted) return;
    const back = h("a.muted", { href: href({ plan, task }) }, `← ${plan}`);
    if (refusal) return patch(head, back, h("p.error", refusal));
    if (!view) return;
    const [tab, judged] = [here().tab ?? "", isLatest() && view.review];
    const latest = view.attempts.findLast((each) => !each.merges)?.attempt;
    const newer = latest > attempt && h("a", { href: workHref(view, latest) }, `The latest is ${latest}.`);
    patch(
      head,
      back,
      h("h1", taskName(task, view.title)),
      h(
        "div.buttons",
        badge(standing(isLatest() ? view : (own() ?? view))),
        h("p.muted", `${attemptName(own() ?? { attempt })}. `, newer),
      ),
      view.description && h("details", h("summary.muted", "What was asked"), prose(view.description)),
      isLatest() && prose(view.question, "quote"),
      own()?.error && h("pre.error", own().error),
      changes.attempt && verdict(changes.check),
    );
    const names = {
      "": "Changes",
      since: changes.since && `Since attempt ${changes.since.attempt}`,
      check: changes.check?.output && "Check",
      log: "Log",
    };
    const link = ([name, label]) => {
      const to = workHref(view, attempt, name);
      // So that Back leads to where the reader came from, and not through the tabs.
      const onclick = (event) => (event.preventDefault(), location.replace(to));
      return label && h("a", { href: to, onclick, "aria-current": name === tab && "page" }, label);
    };
    patch(tabs, Object.entries(names).map(link));
    patch(foot, isLatest() && (view.question || view.status === "failed") && taskButtons(view, { settling: true }));
    // A diff can have many thousand lines, so it is built only when it is another one.
    const subject = JSON.stringify([tab, judged, outline]);
    if (tab === "log") drawLog();
    else if (subject !== drawn) body.replaceChildren(h("div.changes", content(tab, judged)));
    drawn = subject;
  }

  async function readLog() {
    const found = await get(url("log"), { attempt, after: log.end });
    const text = (found.cut ? "" : log.text) + found.text;
    Object.assign(log, found, { text: text.slice(-LOG_KEPT), cut: log.cut || found.cut || text.length > LOG_KEPT });
  }

  async function read() {
    const now = await get(url());
    const status = now.attempts.find((each) => each.attempt === attempt)?.status;
    const wanted = JSON.stringify([status, await get(url("diff"), { attempt, text: false })]);
    if (wanted !== outline) [changes, outline] = [await get(url("diff"), { attempt }), wanted];
    if (here().tab === "log" && log.running) await readLog();
    [view, refusal] = [now, null];
  }

  const poke = keepFresh(async () => {
    await read().catch((error) => {
      if (!(error instanceof Refused)) throw error;
      refusal = error.message;
    });
    draw();
  }, left);
  addEventListener("hashchange", () => (here().tab === "log" ? poke() : draw()), { signal: left });
}
