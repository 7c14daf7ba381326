// Pan and zoom, by pointer, wheel and pinch.

const [SMALLEST, LARGEST] = [0.02, 2];
const SMALLEST_FIT = 0.27; // any smaller, and a box has no room for a line of text
const DRAG_PIXELS = 4;
export const MARGIN = 16;

/** Keeps `view` up to date. `size()` is the drawing's. Every move calls `moved()`, and the reader's own `steered()`. */
export function createViewport({ frame, view, size, moved, steered }) {
  const pointers = new Map();
  let travelled = 0;

  function pan(dx, dy) {
    view.x += dx;
    view.y += dy;
    moved();
  }

  function zoom(factor, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
    const ratio = Math.min(Math.max(view.scale * factor, SMALLEST), LARGEST) / view.scale;
    view.scale *= ratio;
    pan((x - view.x) * (1 - ratio), (y - view.y) * (1 - ratio));
  }

  function centre(x, y, scale = view.scale) {
    Object.assign(view, { scale, x: frame.clientWidth / 2, y: frame.clientHeight / 2 });
    pan(-x * scale, -y * scale);
  }

  function fitting() {
    const { width, height } = size();
    const room = Math.min((frame.clientWidth - 2 * MARGIN) / width, (frame.clientHeight - 2 * MARGIN) / height);
    return Math.min(Math.max(room, SMALLEST_FIT), 1.1);
  }

  /** Centres on a point, but shows no more empty space than it must. */
  function approach(x, y, scale = view.scale) {
    const within = (at, length, room) =>
      length < room ? length / 2 : Math.min(Math.max(at, room / 2), length - room / 2);
    const room = (length) => (length - 2 * MARGIN) / scale;
    const { width, height } = size();
    centre(within(x, width, room(frame.clientWidth)), within(y, height, room(frame.clientHeight)), scale);
  }

  function zoomAt(factor, clientX, clientY) {
    const box = frame.getBoundingClientRect();
    zoom(factor, clientX - box.left, clientY - box.top);
  }

  frame.onpointerdown = (event) => {
    if (event.button) return;
    pointers.set(event.pointerId, event);
    travelled = 0;
  };
  frame.onpointermove = (event) => {
    const last = pointers.get(event.pointerId);
    if (!last || !event.buttons) return;
    const other = [...pointers.values()].find((each) => each !== last);
    const apart = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    pointers.set(event.pointerId, event);
    // Once captured, the click goes to the frame, so a drag that began on a task does not open it.
    if ((travelled += apart(event, last)) > DRAG_PIXELS) {
      frame.setPointerCapture(event.pointerId);
      steered();
    }
    if (other) zoomAt(apart(event, other) / (apart(last, other) || 1), other.clientX, other.clientY);
    else pan(event.clientX - last.clientX, event.clientY - last.clientY);
  };
  frame.onpointerup = frame.onpointercancel = (event) => pointers.delete(event.pointerId);
  frame.ondragstart = (event) => event.preventDefault();
  frame.onwheel = (event) => {
    event.preventDefault();
    steered();
    zoomAt(Math.exp(-event.deltaY * (event.ctrlKey ? 0.01 : 0.002)), event.clientX, event.clientY);
  };

  return { pan, zoom, fitting, approach };
}
