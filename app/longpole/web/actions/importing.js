// Turns a dropped or chosen file into a plan, or merges it into the plan that has its id.

import { here, href } from "../shared/address.js";
import { Refused, call, may } from "../shared/api.js";
import { h, patch } from "../shared/dom.js";
import { andMore, button } from "../shared/parts.js";
import { count, number } from "../shared/words.js";
import { ask } from "./buttons.js";
import { field, openDialog, toast } from "./dialog.js";
import { holdAll } from "./press.js";

const RETRIES = 2; // as `longpole import` gives a new plan
const PATIENCE_MS = 300_000;
const TYPING_MS = 400;

function notes(found) {
  const note = ({ message, ids, total }) =>
    h("li", message, " ", h("span.id", ids.join(", "), " ", ids.length > 0 && andMore(ids.length, total)));
  return found.length > 0 && h("ul.notes", found.map(note));
}

/** A merge skips the tasks that the file lacks. With the wrong file, that is all the work that is left. */
const dropped = (found) => found.find((note) => note.kind === "left_the_file")?.total;

function report({ id, created, changed, format, tasks_total, edges_total, summary, notes: found }) {
  const merge = changed ? "A merge keeps its progress, and would report:" : "The file has nothing new for it.";
  const lacked = dropped(found) && count(dropped(found), "unstarted task");
  const size = `${count(tasks_total, "task")} and ${count(edges_total, "edge")}`;
  return [
    h("p", created ? `Read as ${format}: ${size}.` : `The plan ${id} exists. ${merge}`),
    lacked && h("p.error", `The file lacks ${lacked} of ${id}. If it is another plan, give it another id.`),
    created &&
      summary?.total_tasks > 0 &&
      h(
        "p.muted",
        `Up to ${number(summary.max_parallelism)} can run at once, and the longest chain has ${number(summary.critical_path_length)}.`,
      ),
    // What a merge changes comes last from the service, and matters most.
    notes(created ? found : found.toReversed()),
  ];
}

const chooseFile = (use) => h("input", { type: "file", onchange: (event) => use(event.target.files[0]) }).click();

/**
 * Shows what would happen first, since agents start on a plan the moment that it exists.
 * Without an `id`, the service finds it: the file's own, or that of the plan which this file made before.
 */
function importFile(file, id) {
  const [tags, preview] = [h("div"), h("div.preview", { "aria-live": "polite" })];
  const working = (text) => patch(preview, h("p.muted", { "aria-busy": "true", key: "working" }, text));
  let asked, shown, typing, previewed;

  /** A browser refuses to read a file that has changed since it was chosen. */
  const read = () =>
    file.arrayBuffer().then(
      (bytes) => new Blob([bytes]),
      () => Promise.reject(new Refused({ detail: `${file.name} has changed on disk, or is gone. Choose it again.` })),
    );
  const send = (body, query) =>
    call("POST", "/plans/import", {
      body,
      query: { name: file.name, retries: RETRIES, ...query },
      patience: PATIENCE_MS,
    });

  function fail(error) {
    const pool = error.code === "unknown_pool" && may("set_pool") && error.message.match(/'(.+?)'/)?.[1];
    function replace(other) {
      file = other;
      patch(dialog.form.querySelector("h2"), `Import ${file.name}`);
      patch(tags);
      look();
    }
    const offers = [
      pool && button(`Add the pool ${pool}`, () => ask("add_pool", { pool }).closed.then(look)),
      button("Choose the file again", () => chooseFile(replace)),
    ];
    shown = null;
    patch(preview);
    dialog.fail(error, h("div.buttons", offers));
  }

  function offerTags(names) {
    const option = (name) => h("option", { value: name }, name);
    patch(tags, h("label", "Tag", h("select", { name: "tag", onchange: look }, names.map(option))));
  }

  async function look() {
    const fields = (asked = { ...dialog.fields(), id });
    clearTimeout(typing);
    shown = null;
    dialog.fail(null);
    working("Reading the file…");
    try {
      const content = await read();
      const found = await send(content, { ...fields, dry_run: true, update: true }).catch((error) => {
        if (error.code !== "invalid") throw error;
        return send(content, { ...fields, dry_run: true }); // a snapshot is never merged
      });
      if (asked !== fields) return;
      [shown, previewed] = [{ ...fields, id: found.id, update: !found.created }, content];
      if (id === undefined) dialog.form.elements.id.value = found.id;
      patch(preview, report(found));
      const skips = dropped(found.notes);
      patch(dialog.confirm, found.created ? "Import" : skips ? `Merge and skip ${count(skips, "task")}` : "Merge");
      holdAll();
    } catch (error) {
      if (asked !== fields) return;
      if (error.problem?.tags?.length && !fields.tag) {
        offerTags(error.problem.tags);
        return look();
      }
      fail(error);
    }
  }

  function edited(event) {
    id = event.target.value.trim();
    [asked, shown] = [null, null];
    clearTimeout(typing);
    typing = setTimeout(look, TYPING_MS);
  }

  /** Only what has been previewed is sent. */
  async function submit() {
    if (!shown) return look().then(() => false);
    working(shown.update ? "Merging…" : "Importing…");
    const plan = await read()
      .then(() => send(previewed, shown))
      .catch(fail);
    if (!plan) return false;
    toast(plan.created ? `Imported ${plan.id}.` : plan.changed ? `Merged into ${plan.id}.` : "Nothing was changed.");
    document.dispatchEvent(new Event("acted"));
    location.hash = href({ plan: plan.id });
  }

  const body = [field("Plan id", "id", { value: id, oninput: edited }), tags, preview];
  const dialog = openDialog({ title: `Import ${file.name}`, label: "Import", body, submit });
  look();
  return dialog.closed;
}

/** With `plan`, the file is offered as a new version of that plan. */
export function importButton(label, attributes, plan) {
  const onclick = () => chooseFile((file) => importFile(file, plan));
  return may("import_plan") && h("button", { key: "import", type: "button", onclick, ...attributes }, label);
}

export function acceptDrops() {
  if (!may("import_plan")) return;
  const hover = (over) => document.body.classList.toggle("dropping", over);
  document.ondragover = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    hover(true);
  };
  document.ondragleave = (event) => event.relatedTarget || hover(false);
  document.ondrop = async (event) => {
    hover(false);
    const files = [...event.dataTransfer.files];
    if (files.length) event.preventDefault();
    for (const file of files) await importFile(file, files.length === 1 ? here().plan : undefined);
  };
}
