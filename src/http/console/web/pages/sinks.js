// Sinks, and the rows that they could not apply.

import { read, reportOf, select } from '../api.js';
import { badge, banner, card, empty, h, heading, reportBanner, show, stats } from '../dom.js';
import { count, number } from '../format.js';
import { TopicName, address } from '../names.js';
import { poll } from '../poll.js';
import { Listing, figure, table, textRow, valueOf } from '../tables.js';

/** @typedef {import('../api.js').Row} Row */

const MOST_LETTERS = 50;
const SINKS = `
  SELECT s.*, l.lag FROM sys.sinks s LEFT JOIN (
    SELECT group_name, CASE WHEN count(lag) = count(*) THEN sum(lag) END AS lag FROM sys.consumer_lag GROUP BY 1
  ) l ON l.group_name = s.name`;

/** @param {Row} sink */
const state = ({ state }) => badge(state === 'running' ? 'good' : state === 'paused' ? 'warn' : 'bad', state);
/** @param {Row} sink */
const sourceOf = (sink) => sink.source && TopicName.fromLabel(sink.source_schema, sink.source);

/** @type {import('../tables.js').Field<Row>[]} */
const FIELDS = [
  { name: 'Sink', key: (sink) => sink.name, cell: (sink) => h('a', { href: address('sinks', sink.name) }, sink.name) },
  { name: 'State', key: (sink) => sink.state, cell: state },
  { name: 'Source', cell: (sink) => sourceOf(sink)?.link() },
  figure('Rows applied', (sink) => number(sink.rows)),
  figure('Lag', (sink) => number(sink.lag)),
  { name: 'Last error', cell: (sink) => h('div', { class: 'clipped' }, sink.last_error) },
];

/** @param {AbortSignal} signal */
export function sinksPage(signal) {
  const none = 'There are no sinks that this role may see.';
  const listing = new Listing('Sinks', FIELDS, { text: (sink) => sink.name, none });
  const status = poll(signal, async () => listing.set(await select(signal, `${SINKS} ORDER BY s.name`)));
  return [heading('Sinks'), status, listing.element];
}

/** @param {AbortSignal} signal @param {Row} sink */
async function deadLetters(signal, sink) {
  const topic = TopicName.fromLabel(sink.dead_letter_schema, sink.dead_letter);
  const { rows, rows_left_out } = await read(
    signal,
    `SELECT _timestamp, source, source_partition, source_offset, sqlstate, error, record
     FROM ${topic.sql} AT OFFSET -${MOST_LETTERS} ORDER BY _timestamp DESC, _offset DESC LIMIT ${MOST_LETTERS}`,
  );
  const where = [
    topic.link(),
    ', which other sinks may share. ',
    h('a', { href: topic.rowsAddress() }, 'Browse them all'),
  ];
  if (!rows.length) return [empty('There are none in ', topic.link(), '.')];
  const letter = (/** @type {import('../api.js').Value[]} */ [time, source, partition, offset, ...rest]) => {
    const place = { partition: String(partition), offset: String(offset) };
    const href = source === sink.source && sourceOf(sink).rowsAddress(place);
    const link = h('a', { href }, `${place.partition} / ${place.offset}`);
    return textRow([valueOf(time), valueOf(source), link, ...rest.map(valueOf)]);
  };
  const headings = ['Time', 'Source', 'Partition / offset', 'SQLSTATE', 'Error', 'Record'].map((name) =>
    h('th', {}, name),
  );
  const isAll = rows.length < MOST_LETTERS && !rows_left_out;
  const note = h('p', { class: 'note' }, isAll ? 'From ' : `The newest ${rows.length} from `, where);
  return [note, table('Dead letters', headings, rows.map(letter))];
}

/** @param {AbortSignal} signal @param {string} name */
export function sinkPage(signal, name) {
  const [top, letters] = [h('div'), h('div')];
  let drawn = '';
  const status = poll(signal, async () => {
    const [sink] = await select(signal, `${SINKS} WHERE s.name = $1`, name);
    if (!sink) {
      show(letters);
      return show(top, empty('There is no such sink, or this role may not see it.'));
    }
    const lag = h('a', { href: address('groups', name) }, count(sink.lag));
    const hasFailed = sink.state === 'failed';
    const error = h('p', {}, h('strong', {}, hasFailed ? 'It has stopped: ' : 'Last error: '), sink.last_error);
    const remedy = hasFailed && h('p', {}, 'Mend the cause or SEEK past the row, then run ALTER SINK … RESUME.');
    show(
      top,
      stats({ State: state(sink), Source: sourceOf(sink)?.link(), 'Rows applied': count(sink.rows), Lag: lag }),
      sink.last_error && banner(hasFailed ? 'bad' : 'warn', error, remedy),
      card('Statement', h('pre', {}, sink.statement)),
    );
    const content = sink.dead_letter
      ? await deadLetters(signal, sink).catch((error) => [reportBanner(reportOf(error))])
      : [empty('This sink has no dead_letter topic, so a row that fails stops it.')];
    const section = card('Dead letters', content);
    // Drawing the same letters again would close a long value that the reader has opened.
    if (drawn !== section.textContent || !letters.firstChild) {
      drawn = section.textContent ?? '';
      show(letters, section);
    }
  });
  return [heading(name, h('a', { href: '#/sinks' }, 'Sinks')), status, top, letters];
}
