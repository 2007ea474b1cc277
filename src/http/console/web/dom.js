// Making elements. A string always becomes a text node, so nothing that is stored can become markup.

/**
 * @typedef {Node | string | null | undefined | false} Child
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes
 */

/** @param {(Child | Child[])[]} children @returns {(Node | string)[]} */
const present = (children) => /** @type {any[]} */ (children.flat()).filter((child) => child);

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {(Child | Child[])[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') Object.assign(element, { [name]: value });
    else if (value !== false && value != null) element.setAttribute(name, value === true ? '' : String(value));
  }
  for (const child of present(children)) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {...(Child | Child[])} children
 */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {...(Child | Child[])} children */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

/**
 * Gives `parent` these children. It keeps the nodes that it can, and so the focus, selection and scrolling.
 * The children must be new nodes, since those that it does not keep are taken apart.
 * @param {Element} parent @param {...(Child | Child[])} children
 */
export function show(parent, ...children) {
  const wanted = present(children).map((child) => (typeof child === 'string' ? new Text(child) : child));
  const existing = [...parent.childNodes];
  existing.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, index) => {
    const old = existing[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element && node instanceof Element) update(old, node);
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  });
}

/** @param {Element} old @param {Element} wanted */
function update(old, wanted) {
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (old instanceof HTMLElement && wanted instanceof HTMLElement) old.onclick = wanted.onclick;
  show(old, [...wanted.childNodes]);
}

/** @typedef {'good' | 'info' | 'warn' | 'bad'} Tone */

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => h('span', { class: `badge ${tone}` }, text);

/** @param {Tone} tone @param {...(Child | Child[])} children */
export const banner = (tone, ...children) =>
  h('div', { class: `banner ${tone}`, role: tone === 'bad' ? 'alert' : 'status' }, ...children);

/** @param {import('./api.js').Report} report @param {...Child} more */
export function reportBanner({ severity, code, message, detail, hint, context }, ...more) {
  const lines = Object.entries({ Detail: detail, Hint: hint, Where: context });
  return banner(
    severity === 'ERROR' ? 'bad' : severity === 'WARNING' ? 'warn' : 'info',
    h('p', {}, h('strong', {}, code && code !== '00000' ? `${severity} ${code}` : severity), ` ${message}`),
    lines.map(([label, text]) => text && h('p', {}, `${label}: ${text}`)),
    more,
  );
}

/** @param {string} title @param {...(Child | Child[])} children */
export const card = (title, ...children) => h('section', { class: 'card' }, h('h2', {}, title), ...children);

/** @param {...Child} children */
export const empty = (...children) => h('p', { class: 'empty' }, ...children);

/** @param {Record<string, Child>} figures */
export const stats = (figures) =>
  h(
    'dl',
    { class: 'stats' },
    Object.entries(figures).map(([name, value]) => h('div', {}, h('dt', {}, name), h('dd', {}, value))),
  );

/**
 * A page's heading, which also names the tab.
 * @param {string} title @param {Child} [parent] @param {...Child} actions
 */
export function heading(title, parent, ...actions) {
  document.title = `${title} · Millrace`;
  const path = parent && h('span', { class: 'parent' }, parent, ' / ');
  return h('div', { class: 'heading' }, path, h('h1', {}, title), h('div', { class: 'actions' }, actions));
}
