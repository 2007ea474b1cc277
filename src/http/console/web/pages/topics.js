// All the topics that the role may see.

import { select } from '../api.js';
import { sparkline } from '../charts.js';
import { badge, h, heading, show, stats } from '../dom.js';
import { bytes, count, number, short, sum } from '../format.js';
import { meter } from '../meter.js';
import { TopicName } from '../names.js';
import { poll } from '../poll.js';
import { Listing, figure } from '../tables.js';

/** Less than a topic's own page keeps, since this is for every partition of every topic. */
const HISTORY_MS = 60_000;

// A row stands for up to 1,024 partitions, which keeps both the rows and their values under the node's caps.
const PARTITIONS = `
  SELECT topic_schema, topic, sum(bytes) AS bytes, count(*) - count(end_offset) AS unreachable,
    count(*) FILTER (WHERE cardinality(in_sync) < cardinality(replicas)) AS out_of_sync,
    string_agg(coalesce(end_offset::text, 'NaN'), ' ' ORDER BY partition) AS ends
  FROM sys.partitions GROUP BY topic_schema, topic, partition / 1024 ORDER BY topic, topic_schema, min(partition)`;

/** @param {import('../api.js').Row[]} rows Of one topic. */
function summary(rows) {
  const name = TopicName.fromLabel(rows[0].topic_schema, rows[0].topic);
  const total = (/** @type {string} */ column) => sum(rows.map((row) => number(row[column])));
  const ends = rows.flatMap((row) => row.ends.split(' ').map(Number));
  const history = meter('topic', name.sql).addOffsets(ends, HISTORY_MS);
  const [size, unreachable, outOfSync] = ['bytes', 'unreachable', 'out_of_sync'].map(total);
  const { total: rate, hot } = history.recent();
  return { name, history, partitions: ends.length, size: unreachable ? NaN : size, unreachable, outOfSync, rate, hot };
}

/** @typedef {ReturnType<typeof summary>} Summary */

/** @type {import('../tables.js').Field<Summary>[]} */
const FIELDS = [
  { name: 'Topic', key: ({ name }) => name.label, cell: ({ name }) => name.link() },
  figure('Partitions', (topic) => topic.partitions),
  figure('Size', (topic) => topic.size, bytes),
  figure('Rows a second', (topic) => topic.rate, short),
  { name: 'Last minute', cell: ({ history }) => sparkline(history.rates()) },
  {
    name: 'Trouble',
    key: (topic) => -(topic.unreachable * 1e10 + topic.outOfSync * 1e5 + topic.hot.length),
    cell: ({ unreachable, outOfSync, hot }) => [
      unreachable > 0 && badge('bad', `${count(unreachable)} unreachable`),
      outOfSync > 0 && badge('warn', `${count(outOfSync)} out of sync`),
      hot.length > 0 && badge('warn', `partition ${hot[0]} is hot`),
    ],
  },
];

/** @param {AbortSignal} signal */
export function topicsPage(signal) {
  const none = 'There are no topics that this role may see. CREATE TOPIC, on the SQL page, makes one.';
  const [totals, listing] = [h('div'), new Listing('Topics', FIELDS, { text: ({ name }) => name.label, none })];
  const status = poll(signal, async () => {
    const rows = await select(signal, PARTITIONS);
    const topics = [...Map.groupBy(rows, (row) => `${row.topic_schema}\0${row.topic}`).values()].map(summary);
    const figures = {
      Topics: count(topics.length),
      Partitions: count(sum(topics.map((topic) => topic.partitions))),
      Size: bytes(sum(topics.map((topic) => topic.size))),
      'Rows a second': short(sum(topics.map((topic) => topic.rate))),
    };
    show(totals, topics.length > 0 && stats(figures));
    listing.set(topics);
  });
  return [heading('Topics'), status, totals, listing.element];
}
