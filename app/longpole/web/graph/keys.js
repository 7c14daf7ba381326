// The graph's keys. The whole graph is one stop for Tab, however many tasks it has.

export const KEYS = "Arrow keys move between tasks, and pan with Shift. Plus and minus zoom, 0 fits.";
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const STEP = 60; // pixels

function centre(element) {
  const { x, y, width, height } = element.getBoundingClientRect();
  return [x + width / 2, y + height / 2];
}

/** The nearest box or heading in this direction. From the frame itself, the one nearest its middle. */
function neighbour(frame, from, [dx, dy]) {
  const [x, y] = centre(from);
  function distance(stop) {
    const [across, down] = centre(stop).map((at, axis) => at - [x, y][axis]);
    const [ahead, aside] = [across * dx + down * dy, Math.abs(across * dy + down * dx)];
    return from === frame ? Math.hypot(across, down) : ahead > 1 && ahead + 2 * aside;
  }
  const stops = [...frame.querySelectorAll("[data-stop]")].map((stop) => ({ stop, far: distance(stop) }));
  return stops.filter(({ far }) => far !== false).sort((a, b) => a.far - b.far)[0]?.stop;
}

export function handleKeys(frame, camera, steered) {
  function goTo(stop) {
    if (!stop) return;
    stop.focus({ preventScroll: true });
    const [[x, y], { left, top, right, bottom }] = [centre(stop), frame.getBoundingClientRect()];
    const into = (at, from, to) => (at < from + STEP || at > to - STEP ? (from + to) / 2 - at : 0);
    camera.pan(into(x, left, right), into(y, top, bottom));
  }

  frame.onkeydown = (event) => {
    const { key, shiftKey, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key in ARROWS && shiftKey) camera.pan(...ARROWS[key].map((sign) => -sign * STEP));
    else if (key in ARROWS) goTo(neighbour(frame, target, ARROWS[key]));
    else if ("+=-".includes(key)) camera.zoom(key === "-" ? 0.8 : 1.25);
    else if (key === "0") camera.fit();
    else return;
    steered();
    event.preventDefault();
  };
}
