// Trades a token for a cookie. The fragment names the page that was asked for, and survives the redirect here.

const form = document.querySelector("form");
const error = form.querySelector(".error");
const enter = () => location.replace(location.hash === "#docs" ? "/docs" : `/${location.hash}`);

// A link that works is redirected, and never shows this page.
if (new URLSearchParams(location.search).has("code")) error.textContent = "This link has been used, or has expired.";

form.onsubmit = async (event) => {
  event.preventDefault();
  try {
    const body = JSON.stringify({ token: form.querySelector("input").value.trim() });
    const reply = await fetch("/sign-in", { method: "POST", body });
    if (reply.ok) enter();
    else error.textContent = (await reply.json()).detail;
  } catch {
    error.textContent = "The service cannot be reached. Try again in a moment.";
  }
};

// A link from another site arrives without the strict cookie, even for someone who is signed in.
fetch("/whoami")
  .then(async (reply) => {
    if (reply.ok) enter();
    else if ((await reply.json()).cause.includes("revoked")) {
      error.textContent ||= "You were signed out: your token or session was revoked, or has expired.";
    }
  })
  .catch(() => {});
