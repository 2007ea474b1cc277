// Tables: of a query's rows, and of things to sort, filter and page through.

import { empty, h, show } from './dom.js';
import { bytes, count } from './format.js';

/**
 * @typedef {import('./dom.js').Child} Child
 * @typedef {import('./api.js').Heading} Heading
 * @typedef {import('./api.js').Value} Value
 */
/**
 * @template T
 * @typedef {object} Field
 * @property {string} name
 * @property {(item: T) => Child | Child[]} cell
 * @property {(item: T) => number | string} [key] What it sorts by.
 * @property {boolean} [isNumber]
 */

const PAGE_ROWS = 50;
const PREVIEW_CHARS = 200;
const NUMERIC = /^(smallint|integer|bigint|real|double precision|numeric(\(.*\))?)$/;

/** @param {string} label @param {Element[]} headings @param {Element[]} rows */
export function table(label, headings, rows) {
  const content = h('table', { 'aria-label': label }, h('thead', {}, h('tr', {}, headings)), h('tbody', {}, rows));
  return h('div', { class: 'scroll', tabindex: 0 }, content);
}

/** A long one opens at a click. @param {Value} value */
export function valueOf(value) {
  if (value === null) return h('span', { class: 'null' }, 'NULL');
  const text = typeof value === 'string' ? value : value.start;
  if (text.length <= PREVIEW_CHARS) return text;
  const cut = typeof value !== 'string' && h('span', { class: 'null' }, `cut here: all of it is ${bytes(value.bytes)}`);
  /** @param {{target: Element}} event */
  const onclick = ({ target }) => target.parentElement && show(target.parentElement, text, cut);
  return h('span', {}, `${text.slice(0, PREVIEW_CHARS)}… `, h('button', { class: 'link', onclick }, 'more'));
}

/** @param {Child[]} cells @param {Heading[]} [columns] */
export function textRow(cells, columns) {
  const style = (/** @type {number} */ index) => NUMERIC.test(columns?.[index].type ?? '') && 'number';
  return h(
    'tr',
    { class: 'data' },
    cells.map((cell, index) => h('td', { class: style(index) }, h('div', {}, cell))),
  );
}

/** @param {Heading[]} columns @param {Value[]} row */
export const dataRow = (columns, row) => textRow(row.map(valueOf), columns);

/** @param {string} label @param {Heading[]} columns @param {Value[][]} rows */
export const dataTable = (label, columns, rows) =>
  table(
    label,
    columns.map(({ name, type }) => h('th', { class: NUMERIC.test(type) && 'number' }, name, h('small', {}, type))),
    rows.map((row) => dataRow(columns, row)),
  );

/** It draws one page at a time, so it suits many thousands of items. @template T */
export class Listing {
  /** @type {T[]} */
  #items = [];
  #page = 0;
  #isDescending = false;
  /** @type {Field<T> | undefined} */
  #order;
  #body = h('div');
  #filter = h('input', { type: 'search', placeholder: 'Filter', oninput: () => this.#turnTo(0) });
  element = h('div', { class: 'listing', hidden: true }, this.#filter, this.#body);

  /**
   * @param {string} label @param {Field<T>[]} fields
   * @param {{text: (item: T) => string, none: string}} options What the filter searches, and what to say of no items.
   */
  constructor(label, fields, options) {
    this.label = label;
    this.fields = fields;
    this.options = options;
    this.#filter.ariaLabel = `Filter ${label.toLowerCase()}`;
  }

  /** @param {T[]} items */
  set(items) {
    this.#items = items;
    this.element.hidden = false;
    this.#filter.hidden = items.length <= 10 && !this.#filter.value;
    this.#turnTo(this.#page);
  }

  #matching() {
    const [wanted, key] = [this.#filter.value.toLowerCase(), this.#order?.key];
    const items = this.#items.filter((item) => this.options.text(item).toLowerCase().includes(wanted));
    if (!key) return items;
    const known = (/** @type {T} */ item) => (Number.isNaN(key(item)) ? -Infinity : key(item));
    const sign = this.#isDescending ? -1 : 1;
    return items.sort((a, b) => (known(a) < known(b) ? -sign : known(a) > known(b) ? sign : 0));
  }

  /** @param {Field<T>} field */
  #heading(field) {
    const onclick = () => {
      this.#isDescending = this.#order === field ? !this.#isDescending : Boolean(field.isNumber);
      this.#order = field;
      this.#turnTo(0);
    };
    const order = this.#order === field && (this.#isDescending ? 'descending' : 'ascending');
    const name = field.key ? h('button', { onclick }, field.name) : field.name;
    return h('th', { class: field.isNumber && 'number', 'aria-sort': order }, name);
  }

  /** @param {number} page */
  #turnTo(page) {
    const items = this.#matching();
    if (!items.length) return show(this.#body, empty(this.#items.length ? 'Nothing matches.' : this.options.none));
    this.#page = Math.min(page, Math.ceil(items.length / PAGE_ROWS) - 1);
    const [start, end] = [this.#page * PAGE_ROWS, Math.min((this.#page + 1) * PAGE_ROWS, items.length)];
    const row = (/** @type {T} */ item) =>
      h(
        'tr',
        {},
        this.fields.map((field) => h('td', { class: field.isNumber && 'number' }, field.cell(item))),
      );
    const pager = h(
      'div',
      { class: 'pager' },
      `${count(start + 1)} to ${count(end)} of ${count(items.length)}`,
      h('button', { disabled: start === 0, onclick: () => this.#turnTo(this.#page - 1) }, 'Previous'),
      h('button', { disabled: end === items.length, onclick: () => this.#turnTo(this.#page + 1) }, 'Next'),
    );
    const headings = this.fields.map((field) => this.#heading(field));
    show(this.#body, table(this.label, headings, items.slice(start, end).map(row)), items.length > PAGE_ROWS && pager);
  }
}

/**
 * A column of figures.
 * @template T @param {string} name @param {(item: T) => number} key @param {(value: number) => string} [format]
 * @returns {Field<T>}
 */
export const figure = (name, key, format = count) => ({ name, key, isNumber: true, cell: (item) => format(key(item)) });
