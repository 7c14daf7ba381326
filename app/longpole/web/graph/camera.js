// Where the reader looks, as the drawing, the chosen task and the work change.

import { MARGIN, createViewport } from "./viewport.js";

/** The statuses that the view follows, the most pressing first. */
export const WORK = ["running", "failed", "ready"];
const [LEGIBLE, COMFORTABLE] = [0.62, 0.8]; // scales
const SHIFTS = [0, -0.5, 0.5, -1, 1]; // of a box from the middle of the frame, as parts of the way to its edge
const TRIED = 20; // boxes
const SMALLEST_TEXT = 10; // pixels on the screen

/** `view` is kept up to date, and is empty until a drawing is first shown. The reader's own moves call `steered()`. */
export function createCamera(frame, world, view, steered) {
  let drawing, selected;
  const viewport = createViewport({ frame, view, size: () => drawing, moved, steered });

  const box = (name, within = drawing) => within?.tasks.find((task) => task.id === name);
  const middle = (task) => [task.x + drawing.task_width / 2, task.y + drawing.task_height / 2];

  function busy() {
    const status = WORK.find((each) => drawing.tasks.some((task) => task.status === each));
    return drawing.tasks.filter((task) => task.status === status);
  }

  /** How far a box is from the middle of the frame: past 0.5 its middle is out of sight. */
  function offset(task) {
    const [across, down] = middle(task);
    return Math.max(
      Math.abs((view.x + across * view.scale) / frame.clientWidth - 0.5),
      Math.abs((view.y + down * view.scale) / frame.clientHeight - 0.5),
    );
  }
  const inSight = (task) => offset(task) < 0.46;

  /** From afar, the text grows as the boxes shrink, so that it can still be read. */
  function moved() {
    if (!drawing) return;
    world.style.transform = `translate(${view.x}px, ${view.y}px) scale(${view.scale})`;
    const text = Math.ceil(SMALLEST_TEXT / view.scale);
    const lines = Math.floor((drawing.task_height - 4) / (1.15 * text));
    world.classList.toggle("far", view.scale < LEGIBLE);
    world.classList.toggle("wordless", lines < 1);
    world.style.setProperty("--far-text", `${text}px`);
    world.style.setProperty("--far-lines", lines);
  }

  function glide() {
    world.classList.add("gliding");
    world.ontransitionend = () => world.classList.remove("gliding");
  }

  /** At this scale, shows the chosen task, or else the fullest view that has a box where the work is. */
  function show(scale = view.scale) {
    const chosen = box(selected ?? drawing.around);
    if (chosen || !drawing.tasks.length) return viewport.approach(...(chosen ? middle(chosen) : [0, 0]), scale);
    const room = [frame.clientWidth / scale - drawing.task_width, frame.clientHeight / scale - drawing.task_height];
    const reach = room.map((length) => Math.max(length / 2 - 2 * MARGIN, 0));
    const worth = (task) => (WORK.includes(task.status) ? 3 : 1);
    function score(centre) {
      const within = (task) => middle(task).every((at, axis) => Math.abs(at - centre[axis]) <= reach[axis] + 1);
      return drawing.tasks.filter(within).reduce((sum, task) => sum + worth(task), 0);
    }
    const around = ([x, y]) => SHIFTS.flatMap((dx) => SHIFTS.map((dy) => [x + dx * reach[0], y + dy * reach[1]]));
    const centres = (busy().length ? busy() : drawing.tasks).slice(0, TRIED).map(middle).flatMap(around);
    const scores = centres.map(score);
    viewport.approach(...centres[scores.indexOf(Math.max(...scores))], scale);
  }
  const fit = () => drawing && show(viewport.fitting());
  const start = () => show(viewport.fitting() >= LEGIBLE ? viewport.fitting() : COMFORTABLE);

  function reveal(task) {
    if (task && (!inSight(task) || view.scale < LEGIBLE)) {
      viewport.approach(...middle(task), Math.max(view.scale, COMFORTABLE));
    }
  }

  /** After a new layout, the box nearest the middle stays where it was. */
  function hold(before) {
    const kept = before.tasks.filter((task) => box(task.id));
    if (!kept.length) return start();
    const anchor = kept.reduce((best, task) => (offset(task) < offset(best) ? task : best));
    const now = box(anchor.id);
    if (now.x === anchor.x && now.y === anchor.y) return;
    glide();
    viewport.pan((anchor.x - now.x) * view.scale, (anchor.y - now.y) * view.scale);
  }

  /** Shows the top of a group that was just opened, or the box of one that was folded. */
  function showGroup(name) {
    if (viewport.fitting() >= LEGIBLE || !box(name)) return fit();
    const [x, y, width, height] = drawing.groups.find((group) => group.id === name)?.frame ?? [];
    if (!width) return reveal(box(name));
    const scale = Math.min(Math.max(frame.clientWidth / (width + 48), LEGIBLE), COMFORTABLE);
    const [across, down] = [frame.clientWidth, frame.clientHeight].map((length) => length / scale - 48);
    viewport.approach(x + Math.min(width, across) / 2, y + Math.min(height, down) / 2, scale);
  }

  /** `choice` says that this drawing is the answer to the reader's choice, perhaps of one `group`. */
  function update(next, chosen, following, choice) {
    if (!frame.clientWidth) return; // hidden by a task's panel, on a phone
    const [before, chosenBefore] = [drawing, selected];
    [drawing, selected] = [next, chosen];
    if (!view.scale) start();
    else if (!before) moved();
    else if (choice) showGroup(choice.group);
    else if (before.around !== drawing.around) start();
    else if (before !== drawing) hold(before);

    if (selected) {
      if (selected !== chosenBefore || !box(selected, before)) reveal(box(selected));
    } else if (following && busy().length && !busy().some(inSight)) {
      glide();
      show();
    }
  }

  return { update, fit, pan: viewport.pan, zoom: viewport.zoom };
}
