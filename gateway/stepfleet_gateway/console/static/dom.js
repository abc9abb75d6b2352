// Every element is made here. A string child becomes a text node, never markup.

function build(element, classes, properties, children) {
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style")
      for (const rule of Object.entries(value)) element.style.setProperty(...rule);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

function maker(create) {
  return (selector, ...children) => {
    const [tag, ...classes] = selector.split(".");
    const properties = children[0]?.constructor === Object ? children.shift() : {};
    return build(create(tag), classes, properties, children);
  };
}

/** `h("a.button", {href}, "text")`. Children may be nested lists; null and false are left out. */
export const h = maker((tag) => document.createElement(tag || "div"));
export const svg = maker((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity))
    if (child != null && child !== false) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

/** An element that is drawn again only if its data has changed, so focus and selection survive polls. */
export function view(selector, draw) {
  const element = h(selector);
  let shown, later;
  const show = (data) => {
    clearTimeout(later);
    // A click is lost if its button is replaced between press and release.
    if (element.matches(":active")) return void (later = setTimeout(show, 100, data));
    const next = JSON.stringify(data);
    if (next !== shown) fill(element, draw(data));
    shown = next;
  };
  return { element, show };
}

/** However often it is asked, `work` runs at most once in `ms`, and once after the last asking. */
export function throttled(ms, work) {
  let pending = false;
  let last = -Infinity;
  return () => {
    if (pending) return;
    pending = true;
    setTimeout(
      () => {
        pending = false;
        last = performance.now();
        work();
      },
      Math.max(0, last + ms - performance.now()),
    );
  };
}
