// Shows the page that the address names.

import { call, caller, get, here } from "./api.js";
import { h, patch } from "./dom.js";
import { acceptDrops } from "./importing.js";
import { keepFresh } from "./live.js";
import { button } from "./parts.js";
import { showPlan } from "./plan.js";
import { showPlans } from "./plans.js";

let shown;

function route() {
  const { plan } = here();
  if (shown && shown.plan === plan) return;
  shown?.leave.abort();
  shown = { plan, leave: new AbortController() };
  const root = h("div");
  document.querySelector("main").replaceChildren(root);
  document.title = plan ? `${plan} · Longpole` : "Longpole";
  patch(document.getElementById("crumbs"), h("a", { href: "#/" }, "Plans"), plan && h("span", plan));
  if (plan) showPlan(root, plan, shown.leave.signal);
  else showPlans(root, shown.leave.signal);
}

async function signOut() {
  await call("DELETE", "/sign-in");
  location.replace("/sign-in");
}

const started = new AbortController();
keepFresh(async () => {
  Object.assign(caller, await get("/whoami"));
  started.abort();
  if (caller.name !== "local") {
    const name = h("span.muted", `${caller.name} · ${caller.role}`);
    patch(document.getElementById("identity"), name, button("Sign out", signOut, "quiet"));
  }
  acceptDrops();
  addEventListener("hashchange", route);
  route();
}, started.signal);
