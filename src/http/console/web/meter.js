// The history behind the charts. It is kept in the tab, and goes on from one page to the next.

import { sum } from './format.js';

/** @typedef {[at: number, value: number]} Point */

const HISTORY_MS = 5 * 60_000;
const RECENT_MS = 30_000;
/** A partition is hot with this many times the others' mean, once it has had enough rows to tell. */
const HOT_RATIO = 3;
const HOT_ROWS = 20;

/** Some figures, such as a topic's end offsets, as they were at each look. NaN is one that could not be seen. */
export class Meter {
  /** @type {{at: number, values: Float64Array}[]} */
  samples = [];

  /** @param {number[]} values @param {number} [keepMs] */
  add(values, keepMs = HISTORY_MS) {
    const at = Date.now();
    const isComparable = (/** @type {Float64Array} */ old) => old.length === values.length;
    this.samples = this.samples.filter((old) => old.at < at && old.at > at - keepMs && isComparable(old.values));
    this.samples.push({ at, values: Float64Array.from(values) });
    return this;
  }

  /**
   * Offsets that go back are those of a new topic with the old name.
   * @param {number[]} ends @param {number} [keepMs]
   */
  addOffsets(ends, keepMs) {
    if (this.samples.at(-1)?.values.some((old, index) => old > ends[index])) this.samples = [];
    return this.add(ends, keepMs);
  }

  /**
   * One figure over time, or the sum of all.
   * @param {number} [index] @returns {Point[]}
   */
  levels(index) {
    return this.samples.map(({ at, values }) => [at, index === undefined ? sum(values) : values[index]]);
  }

  /**
   * Its growth in a second.
   * @param {number} [index] @returns {Point[]}
   */
  rates(index) {
    const levels = this.levels(index);
    if (levels.length < 2) return [];
    return levels.map(([at], place) => {
      const [[then, before], [now, after]] = levels.slice(Math.max(place - 1, 0));
      return [at, ((after - before) * 1000) / (now - then)];
    });
  }

  /** Each figure's growth in a second, lately, and which are hot, the hottest first. */
  recent() {
    const last = this.samples[this.samples.length - 1];
    const first = this.samples.slice(0, -1).find(({ at }) => at >= last.at - RECENT_MS) ?? this.samples.at(-2) ?? last;
    const grown = Array.from(last.values, (value, index) => value - first.values[index]);
    const known = grown.filter((rows) => !Number.isNaN(rows));
    const [total, seconds] = [sum(known), (last.at - first.at) / 1000];
    const isHot = (/** @type {number} */ rows) =>
      rows >= HOT_ROWS && rows >= (HOT_RATIO * (total - rows)) / (known.length - 1);
    return {
      seconds,
      total: known.length ? total / seconds : NaN,
      rates: grown.map((rows) => rows / seconds),
      hot: [...grown.keys()].filter((index) => isHot(grown[index])).sort((a, b) => grown[b] - grown[a]),
    };
  }
}

/** @type {Map<string, Meter>} */
const meters = new Map();

/** @param {...string} name */
export function meter(...name) {
  const key = JSON.stringify(name);
  const found = meters.get(key) ?? new Meter();
  meters.set(key, found);
  return found;
}

setInterval(() => {
  for (const [key, { samples }] of meters) if ((samples.at(-1)?.at ?? 0) < Date.now() - HISTORY_MS) meters.delete(key);
}, HISTORY_MS);
