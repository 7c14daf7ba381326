// Trades a link or a token for a session. The fragment names the page that was asked for.

import { authorization, keepSession } from "./shared/api.js";

const SPENT =
  "This link has been used, or has expired. If it is new and you did not use it, someone else did: revoke your token.";
const form = document.querySelector("form");
const error = form.querySelector(".error");
const wanted = (hash = location.hash) => (hash === "#docs" ? "/docs" : `/${hash}`);
const codeIn = (text) => text.match(/\/sign-in\?code=([\w-]+)/)?.[1];

async function signIn(text) {
  const code = codeIn(text);
  try {
    const reply = await fetch("/sign-in", { method: "POST", body: JSON.stringify({ token: code ?? text }) });
    const { session, detail } = await reply.json();
    if (reply.ok) {
      keepSession(session);
      location.replace(wanted(text.match(/#\/\S+/)?.[0])); // a pasted link can name a page too
    } else error.textContent = code && reply.status === 401 ? SPENT : detail;
    return reply.ok;
  } catch {
    error.textContent = "The service cannot be reached. Try again in a moment.";
    return false;
  }
}

async function start() {
  const linked = codeIn(location.href);
  if ((linked && (await signIn(location.href))) || !authorization().Authorization) return;
  const { ok, status } = await fetch("/whoami", { headers: authorization() });
  // A spent link is shown even to someone who is signed in, since it may have been stolen.
  if (ok && linked) Object.assign(form.querySelector("a"), { href: wanted(), hidden: false });
  else if (ok) location.replace(wanted());
  else if (status === 401) {
    error.textContent ||= "You were signed out: your token or session was revoked, or has expired.";
  }
}

form.onsubmit = (event) => {
  event.preventDefault();
  signIn(form.querySelector("input").value.trim());
};
start().catch(console.warn);
