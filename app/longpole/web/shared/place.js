// Where the reader was on each page, so that going back returns there. It lasts until the tab is reloaded.

const places = new Map();

/** The same object each time for one name. It starts as `initial`. */
export function remembered(name, initial) {
  if (!places.has(name)) places.set(name, initial);
  return places.get(name);
}

/** Call the result after each redraw of the element. It scrolls to where the reader last was at this address. */
export function keepScroll(element, name) {
  let place, returning;
  element.addEventListener("scroll", () => place && !returning && (place.top = element.scrollTop));
  for (const type of ["wheel", "pointerdown", "keydown"]) {
    element.addEventListener(type, () => (returning = false), { passive: true });
  }
  return (address = location.hash) => {
    const wanted = remembered(`scroll ${name} ${address}`, { top: 0 });
    if (place !== wanted) [place, returning] = [wanted, true];
    if (!returning) return;
    element.scrollTop = place.top;
    returning = element.scrollTop < place.top - 1; // the content has not all arrived yet
  };
}
