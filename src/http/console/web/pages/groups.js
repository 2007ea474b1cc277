// Consumer groups: how far behind each is, and whether that is about to cost it rows.

import { select } from '../api.js';
import { lineChart, partitionChart, sparkline } from '../charts.js';
import { badge, banner, card, h, heading, show, stats } from '../dom.js';
import { count, duration, number, short, sum } from '../format.js';
import { meter } from '../meter.js';
import { TopicName, address } from '../names.js';
import { poll } from '../poll.js';
import { Listing, figure } from '../tables.js';

/** @typedef {import('../api.js').Row} Row */

/** How much of its retention the oldest unread row has used, for a warning and for an alarm. */
const [WARN_SHARE, ALARM_SHARE] = [0.5, 0.9];
const MOST_BANNERS = 3;

const LAG = `
  SELECT l.*, greatest(p.start_offset - l.committed_offset, 0) AS expired,
    l.lag_seconds / nullif(l.lag_seconds + l.seconds_to_expiry, 0) AS time_used,
    p.bytes::float8 * l.lag / nullif(p.end_offset - p.start_offset, 0) / nullif(t.retention_bytes, 0) AS bytes_used
  FROM sys.consumer_lag l
    LEFT JOIN sys.partitions p ON p.topic_schema = l.topic_schema AND p.topic = l.topic AND p.partition = l.partition
    LEFT JOIN sys.topics t ON t.schema_name = l.topic_schema AND t.name = l.topic`;
const GROUPS = `
  SELECT group_name, CASE WHEN count(lag) = count(*) THEN sum(lag) END AS lag, max(lag_seconds) AS lag_seconds,
    sum(lag_per_second) AS lag_per_second, count(DISTINCT member) AS members, count(*) - count(lag) AS unreachable,
    sum(expired) AS expired, min(seconds_to_expiry) FILTER (WHERE time_used >= ${WARN_SHARE}) AS seconds_to_expiry,
    max(time_used) AS time_used, max(bytes_used) AS bytes_used
  FROM (${LAG}) lags GROUP BY 1 ORDER BY 1`;
const PARTITIONS = `
  SELECT topic_schema, topic, partition, member, committed_offset, end_offset, lag, lag_seconds, lag_per_second,
    seconds_to_expiry, expired, time_used, bytes_used
  FROM (${LAG}) lags WHERE group_name = $1 ORDER BY topic, topic_schema, partition`;

/** @param {Row} row Of a group or a partition. @returns {?{tone: 'warn' | 'bad', text: string, rank: number}} */
function risk(row) {
  const [time, size] = [Number(row.time_used), Number(row.bytes_used)];
  if (Number(row.expired) > 0)
    return { tone: 'bad', text: `${count(row.expired)} offsets expired unread`, rank: Number.MAX_VALUE };
  const rank = Math.max(time, size);
  if (rank < WARN_SHARE) return null;
  const left = number(row.seconds_to_expiry);
  const bySize = `unread rows near expiry: they fill about ${Math.round(size * 100)}% of retention_bytes`;
  const byTime = left >= 1 ? `unread rows expire in ${duration(left)}` : 'unread rows are due to expire now';
  return { tone: rank >= ALARM_SHARE ? 'bad' : 'warn', text: size > time ? bySize : byTime, rank };
}

/**
 * The worst first.
 * @param {Row[]} rows @param {(row: Row) => string} name
 */
function warnings(rows, name) {
  const risks = rows.flatMap((row) => {
    const found = risk(row);
    return found ? [{ ...found, row }] : [];
  });
  const worst = risks.sort((a, b) => b.rank - a.rank).slice(0, MOST_BANNERS);
  const lines = worst.map(({ row, text }) => h('p', {}, h('strong', {}, name(row)), `: ${text}.`));
  const more = risks.length > worst.length && h('p', {}, `And ${count(risks.length - worst.length)} more.`);
  return worst.length > 0 && banner(worst[0].tone, lines, more);
}

/** @param {number} perSecond */
const trend = (perSecond) => (Math.abs(perSecond) < 0.01 ? '0' : `${perSecond > 0 ? '+' : ''}${short(perSecond)}`);

/** @type {import('../tables.js').Field<Row>[]} */
const LAG_FIELDS = [
  figure('Lag', (row) => number(row.lag)),
  figure('Change a second', (row) => number(row.lag_per_second), trend),
  figure('Oldest unread', (row) => number(row.lag_seconds), duration),
];

/** @type {import('../tables.js').Field<Row>} */
const TROUBLE = {
  name: 'Trouble',
  key: (row) => -(risk(row)?.rank ?? 0),
  cell(row) {
    const found = risk(row);
    return [found && badge(found.tone, found.text), row.lag === null && badge('bad', 'unreachable')];
  },
};

/** @param {AbortSignal} signal */
export function groupsPage(signal) {
  /** @type {import('../tables.js').Field<Row>[]} */
  const fields = [
    {
      name: 'Group',
      key: (row) => row.group_name,
      cell: (row) => h('a', { href: address('groups', row.group_name) }, row.group_name),
    },
    figure('Members', (row) => number(row.members)),
    ...LAG_FIELDS,
    { name: 'Lag over time', cell: (row) => sparkline(meter('group', row.group_name).levels()) },
    TROUBLE,
  ];
  const none = 'There are no consumer groups that this role may see.';
  const [top, listing] = [h('div'), new Listing('Groups', fields, { text: (row) => row.group_name, none })];
  const status = poll(signal, async () => {
    const rows = await select(signal, GROUPS);
    for (const row of rows) meter('group', row.group_name).add([number(row.lag)]);
    show(
      top,
      warnings(rows, (row) => row.group_name),
    );
    listing.set(rows);
  });
  return [heading('Groups'), status, top, listing.element];
}

/** @param {AbortSignal} signal @param {string} group */
export function groupPage(signal, group) {
  const topic = (/** @type {Row} */ row) => TopicName.fromLabel(row.topic_schema, row.topic);
  const unread = (/** @type {Row} */ row) =>
    topic(row).rowsAddress({ partition: row.partition, offset: row.committed_offset });
  /** @type {import('../tables.js').Field<Row>[]} */
  const fields = [
    { name: 'Topic', key: (row) => row.topic, cell: (row) => topic(row).link() },
    figure('Partition', (row) => number(row.partition)),
    {
      name: 'Member',
      key: (row) => row.member ?? '',
      cell: (row) => row.member ?? h('span', { class: 'null' }, 'none'),
    },
    {
      ...figure('Next to read', (row) => number(row.committed_offset)),
      cell: (row) => h('a', { href: row.committed_offset && unread(row) }, count(row.committed_offset)),
    },
    figure('End offset', (row) => number(row.end_offset)),
    ...LAG_FIELDS,
    TROUBLE,
  ];
  const name = (/** @type {Row} */ row) => `${row.topic}, partition ${row.partition}`;
  const none = 'There is no such group, or this role may not see it.';
  const [top, listing] = [
    h('div'),
    new Listing('Partitions', fields, { text: (row) => `${name(row)} ${row.member}`, none }),
  ];
  const status = poll(signal, async () => {
    const rows = await select(signal, PARTITIONS, group);
    listing.set(rows);
    if (!rows.length) return show(top);
    const column = (/** @type {string} */ name) => rows.map((row) => number(row[name]));
    const points = meter('group', group)
      .add([sum(column('lag'))])
      .levels();
    const figures = {
      Lag: count(sum(column('lag'))),
      'Change a second': trend(sum(column('lag_per_second'))),
      'Oldest unread': duration(column('lag_seconds').reduce((a, b) => Math.max(a, b))),
      Members: count(new Set(rows.flatMap((row) => row.member ?? [])).size),
    };
    const isOneTopic = rows.every((row, index) => Number(row.partition) === index);
    const charts = [
      card('Lag over time', lineChart('Lag over time', [{ name: 'unread rows', points, tone: 'main' }])),
      isOneTopic && card('By partition', partitionChart('Unread rows', column('lag'), [])),
    ];
    show(top, stats(figures), h('div', {}, warnings(rows, name)), h('div', { class: 'pair' }, charts));
  });
  return [heading(group, h('a', { href: '#/groups' }, 'Groups')), status, top, listing.element];
}
