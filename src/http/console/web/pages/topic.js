// One topic: its throughput, partitions, columns and options.

import { select } from '../api.js';
import { lineChart, partitionChart } from '../charts.js';
import { badge, banner, card, empty, h, heading, show, stats } from '../dom.js';
import { bytes, count, duration, items, number, short, sum } from '../format.js';
import { meter } from '../meter.js';
import { poll } from '../poll.js';
import { Listing, figure, table, textRow } from '../tables.js';

/**
 * @typedef {import('../api.js').Row} Row
 * @typedef {import('../meter.js').Meter} Meter
 * @typedef {import('../names.js').TopicName} TopicName
 */

const MOST_LINES = 12;
const MOST_NAMED = 3;

const PARTITIONS = `
  SELECT partition, leader, replicas, in_sync, start_offset, end_offset, bytes, lost_from_offset
  FROM sys.partitions WHERE topic_schema = $1 AND topic = $2 ORDER BY partition`;
const COLUMNS = `
  SELECT a.attname, format_type(a.atttypid, a.atttypmod) AS type, a.attnotnull,
    pg_get_expr(d.adbin, d.adrelid) AS fallback
  FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
  WHERE n.nspname = $1 AND c.relname = $2 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum`;

export const NO_TOPIC = 'There is no such topic, or this role may not see it.';

/** @param {AbortSignal} signal @param {TopicName} topic @returns {Promise<Row | undefined>} */
export async function optionsOf(signal, { schema, label }) {
  return (await select(signal, 'SELECT * FROM sys.topics WHERE schema_name = $1 AND name = $2', schema, label))[0];
}

/** @param {Row[]} columns @param {Row} options */
function definition(columns, { name, schema_name, ...options }) {
  const headings = (/** @type {string[]} */ ...names) => names.map((name) => h('th', {}, name));
  const described = columns.map(({ attname, type, attnotnull, fallback }) =>
    textRow([attname, attnotnull === 't' ? `${type} NOT NULL` : type, fallback]),
  );
  const shown = (/** @type {string} */ option, /** @type {?string} */ value) =>
    value === null ? 'none' : option === 'key' ? value : value.replace(/^t$/, 'true').replace(/^f$/, 'false');
  const settings = Object.entries(options).map(([option, value]) => textRow([option, shown(option, value)]));
  return [
    card('Columns', table('Columns', headings('Name', 'Type', 'Default'), described)),
    card('Options', table('Options', headings('Option', 'Value'), settings)),
  ];
}

/** @param {ReturnType<Meter['recent']>} recent @param {?string} key */
function hotBanner({ rates, total, hot, seconds }, key) {
  const names =
    hot.slice(0, MOST_NAMED).join(', ') + (hot.length > MOST_NAMED ? ` and ${hot.length - MOST_NAMED} more` : '');
  const share = Math.round((100 * sum(hot.map((partition) => rates[partition]))) / total);
  return banner(
    'warn',
    h('strong', {}, hot.length > 1 ? `Partitions ${names} are hot` : `Partition ${names} is hot`),
    `, with ${share}% of the rows in the last ${duration(Math.ceil(seconds))}.`,
    key && ` The topic's key is ${key}.`,
  );
}

/** @param {Meter} history @param {ReturnType<Meter['recent']>} recent @param {number[]} held */
function charts(history, { rates, total, hot }, held) {
  const busiest = [...rates.keys()].sort((a, b) => (rates[b] || 0) - (rates[a] || 0)).slice(0, MOST_LINES);
  const firstOther = busiest.find((partition) => !hot.includes(partition));
  const others =
    rates.length > MOST_LINES ? 'busiest partitions' : hot.length ? 'each of the others' : 'each partition';
  /** @type {import('../charts.js').Line[]} */
  const lines = (rates.length > 1 ? busiest : []).map((partition, rank) =>
    hot.includes(partition)
      ? { name: rank < MOST_NAMED ? `partition ${partition}` : '', points: history.rates(partition), tone: 'hot' }
      : { name: partition === firstOther ? others : '', points: history.rates(partition), tone: 'faint' },
  );
  const overTime = lineChart('Rows a second', [{ name: 'all', points: history.rates(), tone: 'main' }, ...lines]);
  const byPartition =
    total > 0 ? partitionChart('Rows a second', rates, hot) : partitionChart('Offsets held', held, []);
  return [card('Rows a second', overTime), card('By partition', byPartition)];
}

/** @param {TopicName} topic @returns {import('../tables.js').Field<Row>[]} */
const fields = (topic) => [
  {
    name: 'Partition',
    key: (row) => Number(row.partition),
    cell: (row) => h('a', { href: topic.rowsAddress({ partition: row.partition }) }, row.partition),
  },
  figure('Rows a second', (row) => row.rate, short),
  figure('Start offset', (row) => number(row.start_offset)),
  figure('End offset', (row) => number(row.end_offset)),
  figure('Size', (row) => number(row.bytes), bytes),
  figure('Leader', (row) => number(row.leader)),
  { name: 'Replicas', cell: (row) => items(row.replicas).join(', ') },
  { name: 'In sync', cell: (row) => items(row.in_sync).join(', ') },
  {
    name: 'Trouble',
    cell: (row) => [
      row.end_offset === null && badge('bad', row.leader === null ? 'no leader' : 'unreachable'),
      row.lost_from_offset !== null && badge('bad', `rows lost from offset ${row.lost_from_offset}`),
      items(row.in_sync).length < items(row.replicas).length && badge('warn', 'out of sync'),
      row.isHot && badge('warn', 'hot'),
    ],
  },
];

/** @param {AbortSignal} signal @param {TopicName} topic */
export function topicPage(signal, topic) {
  const [top, graphs, bottom] = [h('div'), h('div', { class: 'pair' }), h('div', { class: 'pair' })];
  const listing = new Listing('Partitions', fields(topic), { text: (row) => row.partition, none: '' });
  const body = h('div', { hidden: true }, graphs, listing.element, bottom);
  /** @type {Row | undefined} */
  let options;
  const status = poll(signal, async () => {
    const rows = await select(signal, PARTITIONS, topic.schema, topic.label);
    body.hidden = !rows.length;
    if (!rows.length) return show(top, empty(NO_TOPIC));
    const history = meter('topic', topic.sql).addOffsets(rows.map((row) => number(row.end_offset)));
    const recent = history.recent();
    const [held, hot] = [rows.map((row) => number(row.end_offset) - number(row.start_offset)), new Set(recent.hot)];
    if (Number(options?.partitions) !== rows.length) {
      const found = await optionsOf(signal, topic);
      if (found) show(bottom, definition(await select(signal, COLUMNS, topic.schema, topic.name), found));
      options = found;
    }
    const figures = {
      'Rows a second': short(recent.total),
      'Offsets held': count(sum(held)),
      Size: bytes(sum(rows.map((row) => number(row.bytes)))),
      Partitions: count(rows.length),
    };
    show(top, stats(figures), hot.size > 0 && hotBanner(recent, options?.key));
    show(graphs, charts(history, recent, held));
    listing.set(rows.map((row, index) => ({ ...row, rate: recent.rates[index], isHot: hot.has(index) })));
  });
  const browse = h('a', { class: 'button primary', href: topic.rowsAddress() }, 'Browse rows');
  return [heading(topic.label, h('a', { href: '#/topics' }, 'Topics'), browse), status, top, body];
}
