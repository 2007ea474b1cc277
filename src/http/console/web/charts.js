// Charts, as SVG that stretches to its box. The labels are HTML around it, so that they do not stretch.

import { h, svg } from './dom.js';
import { count, duration, short } from './format.js';

/**
 * @typedef {import('./meter.js').Point} Point
 * @typedef {{name?: string, points: Point[], tone: 'main' | 'hot' | 'faint'}} Line
 */

const SIZE = 1000;
const MIN_SPAN_MS = 10_000;
const MOST_BARS = 128;

/** A round number that is no less than any of these, and has a round half. @param {number[]} values */
function ceiling(values) {
  const most = values.reduce((most, value) => (value > most ? value : most), 2);
  const unit = 10 ** Math.floor(Math.log10(most));
  return ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * unit >= most) ?? 10) * unit;
}

/** @param {import('./dom.js').Attributes} attributes @param {Element[]} shapes */
const canvas = (attributes, shapes) =>
  svg('svg', { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: 'none', ...attributes }, shapes);

/** @param {string} label @param {number} top @param {Element[]} shapes @param {HTMLElement} axis */
function frame(label, top, shapes, axis) {
  const grid = svg('path', { class: 'rule', d: [0, SIZE / 2, SIZE].map((y) => `M0 ${y}H${SIZE}`).join('') });
  const scale = [top, top / 2, 0].map((value) => h('span', {}, short(value)));
  const plot = canvas({ role: 'img', 'aria-label': label }, [grid, ...shapes]);
  return h('div', { class: 'chart' }, h('div', { class: 'y-axis' }, scale), plot, axis);
}

/**
 * A line that breaks where a value is not known.
 * @param {Line} line @param {number} now @param {number} span @param {number} top
 */
function path({ points, tone }, now, span, top) {
  const steps = points.map(([at, value], index) => {
    if (Number.isNaN(value)) return '';
    const place = `${(SIZE * (1 - (now - at) / span)).toFixed(1)} ${(SIZE * (1 - value / top)).toFixed(1)}`;
    return index && !Number.isNaN(points[index - 1][1]) ? `L${place}` : `M${place}h0`;
  });
  return svg('path', { class: `line ${tone}`, d: steps.join('') });
}

/**
 * The first line is drawn on top.
 * @param {string} label @param {Line[]} lines
 */
export function lineChart(label, lines) {
  const points = lines.flatMap((line) => line.points);
  const [first, now] = [lines[0].points[0]?.[0] ?? 0, lines[0].points.at(-1)?.[0] ?? 0];
  const [span, top] = [Math.max(now - first, MIN_SPAN_MS), ceiling(points.map(([, value]) => value))];
  const times = [`${duration(span / 1000)} ago`, 'now'].map((text) => h('span', {}, text));
  const key = (/** @type {Line} */ { name, tone }) => name && h('li', { class: tone }, name);
  const shapes = lines.map((line) => path(line, now, span, top)).reverse();
  return [
    frame(label, top, shapes, h('div', { class: 'x-axis' }, times)),
    h('ul', { class: 'legend' }, lines.map(key)),
  ];
}

/** @param {Point[]} points */
export function sparkline(points) {
  const [first, now] = [points[0]?.[0] ?? 0, points.at(-1)?.[0] ?? 0];
  const [span, top] = [Math.max(now - first, MIN_SPAN_MS), ceiling(points.map(([, value]) => value))];
  return canvas({ class: 'sparkline', 'aria-hidden': 'true' }, [path({ points, tone: 'main' }, now, span, top)]);
}

/**
 * A bar for each partition. Where there are too many, neighbours share one, which is that of the largest.
 * @param {string} label @param {number[]} values @param {number[]} hot
 */
export function partitionChart(label, values, hot) {
  const [share, top, isHot] = [Math.ceil(values.length / MOST_BARS), ceiling(values), new Set(hot)];
  const bars = Array.from({ length: Math.ceil(values.length / share) }, (_, bar) => {
    const own = values.slice(bar * share, (bar + 1) * share).map((value) => value || 0);
    return bar * share + own.indexOf(Math.max(...own));
  });
  const width = SIZE / bars.length;
  const shapes = bars.map((partition, bar) => {
    const height = (SIZE * (values[partition] || 0)) / top;
    const filled = Math.min(width * 0.72, SIZE / 8);
    const box = { x: (bar + 0.5) * width - filled / 2, width: filled, y: SIZE - height, height };
    const title = svg('title', {}, `Partition ${partition}: ${short(values[partition])}`);
    return svg('rect', { class: isHot.has(partition) ? 'bar hot' : 'bar', ...box }, title);
  });
  const namesEach = bars.length <= 16;
  const names = (namesEach ? bars : [0, values.length - 1]).map((partition) => h('span', {}, String(partition)));
  const note = share > 1 ? `${label}. Each bar is the largest of ${count(share)} partitions` : label;
  return [
    frame(label, top, shapes, h('div', { class: namesEach ? 'x-axis each' : 'x-axis' }, names)),
    h('p', { class: 'legend' }, note),
  ];
}
