// Pan and zoom, by pointer, wheel, pinch and keyboard.

const [SMALLEST, LARGEST] = [0.02, 2];
const FAR = 0.35; // below this scale, text cannot be read
const DRAG_PIXELS = 4;
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const MARGIN = { x: 24, y: 52 }; // room for the controls that float above

export function createViewport(frame, world, size) {
  const view = { x: 0, y: 0, scale: 1 };
  const pointers = new Map();
  let travelled = 0;

  function pan(dx, dy) {
    view.x += dx;
    view.y += dy;
    world.style.transform = `translate(${view.x}px, ${view.y}px) scale(${view.scale})`;
    world.classList.toggle("far", view.scale < FAR);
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
    const room = Math.min((frame.clientWidth - 2 * MARGIN.x) / width, (frame.clientHeight - 2 * MARGIN.y) / height);
    return Math.min(Math.max(room, SMALLEST), 1.1);
  }

  const fit = () => centre(size().width / 2, size().height / 2, fitting());

  /** Centres on a point, but shows no more empty space than it must. */
  function approach(x, y, scale = view.scale) {
    const within = (at, length, room) =>
      length < room ? length / 2 : Math.min(Math.max(at, room / 2), length - room / 2);
    const room = (length, margin) => (length - 2 * margin) / scale;
    const { width, height } = size();
    centre(
      within(x, width, room(frame.clientWidth, MARGIN.x)),
      within(y, height, room(frame.clientHeight, MARGIN.y)),
      scale,
    );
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
    if ((travelled += apart(event, last)) > DRAG_PIXELS) frame.setPointerCapture(event.pointerId);
    if (other) zoomAt(apart(event, other) / (apart(last, other) || 1), other.clientX, other.clientY);
    else pan(event.clientX - last.clientX, event.clientY - last.clientY);
  };
  frame.onpointerup = frame.onpointercancel = (event) => pointers.delete(event.pointerId);
  frame.ondragstart = (event) => event.preventDefault();
  frame.onwheel = (event) => {
    event.preventDefault();
    zoomAt(Math.exp(-event.deltaY * (event.ctrlKey ? 0.01 : 0.002)), event.clientX, event.clientY);
  };
  frame.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in ARROWS) pan(...ARROWS[event.key].map((sign) => sign * 60));
    else if ("+=-".includes(event.key)) zoom(event.key === "-" ? 0.8 : 1.25);
    else if (event.key === "0") fit();
    else return;
    event.preventDefault();
  };

  return { view, pan, zoom, fit, fitting, approach };
}
