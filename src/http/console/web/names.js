// Names in SQL and in addresses.

import { h } from './dom.js';

/** @param {...string} parts */
export const address = (...parts) => `#/${parts.map(encodeURIComponent).join('/')}`;

/** @param {string} name */
const quote = (name) => `"${name.replaceAll('"', '""')}"`;

export class TopicName {
  /** @param {string} schema @param {string} name */
  constructor(schema, name) {
    this.schema = schema;
    this.name = name;
    /** As the sys views give it. Only with the schema does it tell one topic from every other. */
    this.label = schema === 'public' ? name : `${schema}.${name}`;
    this.sql = `${quote(schema)}.${quote(name)}`;
    this.address = address('topics', schema, name);
  }

  /** @param {string} schema @param {string} label */
  static fromLabel(schema, label) {
    return new TopicName(schema, schema === 'public' ? label : label.slice(schema.length + 1));
  }

  /** @param {Record<string, string | number | bigint>} [place] */
  rowsAddress(place = {}) {
    const query = new URLSearchParams(Object.entries(place).map(([key, value]) => [key, String(value)])).toString();
    return `${this.address}/rows${query && `?${query}`}`;
  }

  link() {
    const schema = this.schema !== 'public' && h('span', { class: 'schema' }, `${this.schema}.`);
    return h('a', { href: this.address }, schema, this.name);
  }
}
