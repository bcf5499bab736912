// Builds elements. Text only ever becomes a text node, so a name that holds markup stays a name.

/** `tag` may carry classes, as "p.quiet". Attributes are optional, and `onclick` is a listener. */
export function h(tag, ...rest) {
  return build("http://www.w3.org/1999/xhtml", tag, rest);
}

export function svg(tag, ...rest) {
  return build("http://www.w3.org/2000/svg", tag, rest);
}

/** Children may be nested in arrays. Those that are null, undefined or false are left out. */
export function fill(element, ...children) {
  const given = children.flat(Infinity).filter((child) => (child ?? false) !== false);
  element.replaceChildren(...given);
  return element;
}

/** A style that places something in its parent, from shares of the parent's size. */
export function at([x, y]) {
  return { left: percent(x), top: percent(y) };
}

export function within([left, top, right, bottom]) {
  return { ...at([left, top]), width: percent(right - left), height: percent(bottom - top) };
}

export function percent(share) {
  return `${100 * share}%`;
}

function build(namespace, tag, rest) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElementNS(namespace, name);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style")
      Object.assign(element.style, value); // the attribute is forbidden
    else if ((value ?? false) !== false) element.setAttribute(key, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  return fill(element, rest);
}
