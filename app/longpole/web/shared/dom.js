// Builds and updates elements. Strings only ever become text nodes, so no title can become markup.

const SVG_TAGS = new Set(["svg", "g", "path", "circle", "line", "text", "defs", "marker"]);
const HANDLERS = ["onclick", "onsubmit", "onchange", "oninput", "ontoggle"];
// These change on the element itself, as the reader opens details or presses a button, so a redraw leaves them alone.
const OWN_STATE = new Set(["open", "aria-busy", "aria-disabled"]);

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

/** h("a.chip", {href}, "text"). The attributes are optional. False, null and "" children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (name === "class") classes.push(...[value].flat().filter(Boolean));
    else if (name === "style") for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    else if (HANDLERS.includes(name)) element[name] = value;
    else element.setAttribute(name === "key" ? "data-key" : name, value);
  }
  element.classList.add(...classes);
  element.append(...nodes(children));
  return element;
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

/** Gives the parent these children, reusing those it has, so that focus, scrolling and selection survive. */
export function patch(parent, ...children) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const wanted = nodes(children).map((fresh) => update(spare.get(identity(fresh))?.shift(), fresh));
  const focused = document.activeElement;
  const place = [...parent.children].findIndex((child) => child.contains(focused));
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  if (focused === document.activeElement) return;
  // Moving an element blurs it. If it is gone, the focus goes to the row in its place, and never to another button.
  const heir = parent.children[Math.min(place, parent.children.length - 1)];
  const near = heir?.matches("li[tabindex]") ? heir : parent.closest("[tabindex]");
  (focused.isConnected ? focused : near)?.focus({ preventScroll: true });
}

function update(old, fresh) {
  if (!old) return fresh;
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OWN_STATE.has(name) || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style")
      old.style.cssText = value; // the Content-Security-Policy forbids setting it as an attribute
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  patch(old, [...fresh.childNodes]);
  return old;
}
