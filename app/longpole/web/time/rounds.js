// Past rounds: what each dispatch gave, and what it passed over.

import { list, path } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { reason, taskLink, taskLinks } from "../shared/links.js";
import { andMore, button, section } from "../shared/parts.js";
import { remembered } from "../shared/place.js";
import { moment, number, sentence } from "../shared/words.js";

const PAGE = 15;

export function createRounds(id, draw) {
  // An open round is kept here, so that it stays when newer ones push it off the list.
  const place = remembered(`rounds ${id}`, { listed: PAGE, open: new Map() });
  let found;

  async function read() {
    found = await list(path("plans", id, "rounds"), "rounds", place.listed);
  }

  function more() {
    place.listed += 3 * PAGE;
    read().then(draw, () => {});
  }

  function row(each) {
    const open = place.open.has(each.round);
    function ontoggle({ target }) {
      if (target.open) place.open.set(each.round, each);
      else place.open.delete(each.round);
      draw();
    }
    return h("details.round", { key: each.round, open: open && "", ontoggle }, summary(each), open && record(each));
  }

  function view() {
    if (!found) return null;
    const earlier = [...place.open.values()].filter((each) => each.round < found.rounds.at(-1)?.round);
    const rounds = [...found.rounds, ...earlier.sort((a, b) => b.round - a.round)];
    return section(
      "Rounds",
      number(found.total),
      rounds.length ? h("div.card", rounds.map(row)) : h("p.card.note.muted", "No agent has asked for work yet."),
      found.next_cursor && button("Show earlier rounds", more, "quiet"),
    );
  }
  return { read, view };
}

const summary = ({ round, at, request, picks, picks_total, idle }) =>
  h(
    "summary",
    h("span.id", `#${round}`),
    h("span.muted", moment(at)),
    h("span.asker", request.agent ?? request.agents?.join(", ") ?? "unnamed"),
    picks_total
      ? h("b", `Gave ${picks.join(", ")} `, andMore(picks.length, picks_total))
      : h("span.muted", idle ?? "Nothing was given."),
  );

function record(each) {
  const passed = (task) => h("li", taskLink(task.id), h("p.muted.under", task.reasons.map(sentence).join(" ")));
  const { running, ready } = each.limits;
  return h(
    "div",
    h("p.muted", `${number(ready)} ready and ${number(running)} running at the time.`),
    taskLinks(each.picks, each.picks_total),
    each.reasons.map(reason),
    each.passed_over.length > 0 && [
      h("h4", each.passed_over_is_complete ? "Passed over" : "First passed over"),
      h("ul", each.passed_over.map(passed)),
    ],
  );
}
