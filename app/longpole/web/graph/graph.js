// The graph: which part of the plan is drawn, with its controls and its legend.

import { here, href } from "../shared/address.js";
import { Refused, get, path } from "../shared/api.js";
import { h, patch } from "../shared/dom.js";
import { remembered } from "../shared/place.js";
import { WORK, createCamera } from "./camera.js";
import { KEYS, handleKeys } from "./keys.js";
import { legend, picture } from "./picture.js";

const FOLDED_PAST = 40; // tasks
const FOLLOW_MS = 2000; // a busy plan's neighbourhood moves no more often

/** `poke()` has the page read the plan again now. */
export function createGraph(id, poke) {
  const place = remembered(`graph ${id}`, { view: {}, following: true, open: [], finished: false });
  const [world, key, controls] = [h("div.world"), h("div.legend"), h("div.zoom")];
  const frame = h("div.frame", { tabindex: 0, role: "group", "aria-label": `Graph. ${KEYS}` }, world);
  const tools = h("div.tools", controls);
  const camera = createCamera(frame, world, place.view, () => follow(false));
  handleKeys(frame, camera, () => follow(false));
  let drawing, state;
  let asked, answered; // the reader's latest choice of what to draw: until its drawing comes, then until that is shown
  let [query, followed] = ["", 0];

  const focus = (kind, name) =>
    world.querySelector(`${kind}[data-stop="${CSS.escape(name)}"]`)?.focus({ preventScroll: true });

  function follow(following) {
    if (place.following === following) return;
    place.following = following;
    draw();
    if (following) poke();
  }

  /** `group` is the one that is opened or folded, if it is only one. */
  function choose(change, group) {
    Object.assign(place, change, { following: false });
    asked = { group };
    poke();
  }

  /** The chosen task is always drawn, so it would keep its group from folding. */
  const deselect = () => (location.hash = href({ ...here(), task: null }));

  const choices = {
    toggle(name) {
      const others = drawing.groups.filter((group) => group.id !== name && !group.inside.includes(name));
      const open = others.map((group) => group.id);
      if (others.length === drawing.groups.length) return choose({ open: [...open, name], around: name }, name);
      deselect();
      choose({ fold: true, open, around: null }, name);
    },
    foldAll(fold) {
      deselect();
      choose({ fold, open: [], around: null });
    },
    showFinished: (finished) => choose({ finished }),
  };

  async function read(plan, selected, chains) {
    const pressing = WORK.find((status) => plan.counts[status]);
    const workMovedOn = drawing?.around && pressing && !drawing.tasks.some((task) => task.status === pressing);
    if (place.following && workMovedOn && performance.now() > followed + FOLLOW_MS) {
      [place.around, followed] = [null, performance.now()];
    }
    const [{ fold = plan.tasks_total > FOLDED_PAST, open, finished }, choice] = [place, asked];
    const ask = (around) => get(path("plans", id, "drawing"), { around, fold, open, finished, chains });
    const found = await ask(selected ?? place.around).catch((error) => {
      if (error instanceof Refused) return ask();
      throw error;
    });
    if (asked !== choice) return; // the reader chose again meanwhile, and another read follows
    [drawing, answered, asked] = [found, choice, undefined];
    place.around = found.around;
    // A group that opened for the chosen task stays open when another is chosen.
    if (fold && !found.around) place.open = found.groups.map((group) => group.id);
  }

  function draw(news = state) {
    state = news;
    if (!drawing || !state) return;
    patch(world, picture({ ...state, drawing }, query, choices));
    patch(key, legend({ ...state, drawing }, place, choices));
    patch(controls, buttons());
    camera.update(drawing, state.selected, place.following, answered);
    if (answered?.group) focus("button", answered.group);
    answered = undefined;
  }

  function buttons() {
    function control(text, label, act) {
      function onclick() {
        follow(false);
        act();
      }
      return h("button", { "aria-label": label, title: label, onclick }, text);
    }
    const pressed = { "aria-pressed": String(place.following), onclick: () => follow(!place.following) };
    return [
      h("button", { ...pressed, title: "Keep the running tasks in view" }, "Follow"),
      control("−", "Zoom out", () => camera.zoom(0.8)),
      control("+", "Zoom in", () => camera.zoom(1.25)),
      control("Fit", "Fit the graph", camera.fit),
    ];
  }

  return {
    element: h("div.graph", tools, frame, key),
    tools,
    read,
    draw,
    focus: (name) => focus("a", name),
    highlight(text) {
      query = text.normalize().toLowerCase();
      draw();
    },
  };
}
