// Shows the page that the address names, and the bar above it.

import { toast } from "./actions/dialog.js";
import { acceptDrops } from "./actions/importing.js";
import { pending } from "./actions/press.js";
import { inbox, showInbox, watchInbox } from "./inbox/inbox.js";
import { showOverview } from "./overview/overview.js";
import { showPlan } from "./plan/plan.js";
import { here, href } from "./shared/address.js";
import { call, caller, forgetSession, get } from "./shared/api.js";
import { h, patch } from "./shared/dom.js";
import { keepFresh } from "./shared/live.js";
import { button } from "./shared/parts.js";
import { number } from "./shared/words.js";
import { showWork } from "./work/work.js";

const PAGES = { overview: showOverview, inbox: showInbox, plan: showPlan, work: showWork };
let shown;

function drawBar() {
  const { page, plan } = here();
  const waiting = inbox.total > 0 && number(inbox.total);
  const link = (to, name, ...text) => h("a", { href: to, "aria-current": page === name && "page" }, text);
  patch(
    document.getElementById("pages"),
    link("#/", "overview", caller.plan ?? "Plans"),
    link("#/inbox", "inbox", "Inbox ", waiting && h("span.count", waiting)),
  );
  const name = plan ?? (page === "inbox" && "Inbox");
  document.title = `${waiting ? `(${waiting}) ` : ""}${name ? `${name} · ` : ""}Longpole`;
}

function route() {
  const { page, plan, task, attempt } = here();
  // A token that is limited to one plan may not list the others.
  if (page === "overview" && caller.plan) return location.replace(href({ plan: caller.plan }));
  drawBar();
  const subject = JSON.stringify([page, plan, attempt && [task, attempt]]);
  if (shown?.subject === subject) return;
  const root = h("div.page", { tabindex: -1 });
  shown?.leave.abort();
  shown = { subject, leave: new AbortController() };
  document.querySelector("main").replaceChildren(root);
  root.focus();
  PAGES[page](root, shown.leave.signal, plan);
}

async function signOut(event) {
  caller.leaving = true; // so that a poll which is refused meanwhile does not lead to the sign-in first
  try {
    await pending(event.currentTarget, call("DELETE", "/sign-in"));
    forgetSession();
    sessionStorage.clear(); // what was typed and not sent
    location.replace("/sign-in");
  } catch {
    caller.leaving = false;
    toast("You are still signed in: the service could not be reached. Try again when it is back.", true);
  }
}

const started = new AbortController();
keepFresh(async () => {
  Object.assign(caller, ...(await Promise.all([get("/whoami"), get("/actions")])));
  started.abort();
  const name = h("span.muted", `${caller.name} · ${caller.role}`);
  patch(document.getElementById("identity"), name, button("Sign out", signOut, "quiet"));
  acceptDrops();
  addEventListener("hashchange", route);
  document.addEventListener("inbox", drawBar);
  watchInbox();
  route();
}, started.signal);
