// A partition's rows from an offset on: a page at a time, or as they arrive.

import { read, reportOf, select } from '../api.js';
import { banner, empty, h, heading, reportBanner, show } from '../dom.js';
import { count, plural } from '../format.js';
import { dataTable } from '../tables.js';
import { tail } from '../tail.js';
import { NO_TOPIC, optionsOf } from './topic.js';

/** @typedef {import('../names.js').TopicName} TopicName */

const PAGE_ROWS = 50;
const OFFSET_IS_GONE = '22003';
const EXTENT = `
  SELECT start_offset, end_offset FROM sys.partitions WHERE topic_schema = $1 AND topic = $2 AND partition = $3`;

/** Goes there even if it is the page that is shown. @param {string} address */
function go(address) {
  if (location.hash === address) dispatchEvent(new HashChangeEvent('hashchange'));
  else location.hash = address;
}

/** @param {string} id @param {string} name @param {string | false} address */
const step = (id, name, address) =>
  h('button', { id, type: 'button', disabled: !address, onclick: () => address && go(address) }, name);

/** @param {TopicName} topic @param {string} partition @param {string} offset */
function chooser(topic, partition, offset) {
  const inputs = {
    partition: h('input', { id: 'partition', type: 'number', min: 0, required: true, value: partition }),
    offset: h('input', {
      id: 'offset',
      inputmode: 'numeric',
      pattern: '[0-9]{1,18}',
      placeholder: 'newest',
      value: offset,
    }),
  };
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    const given = Object.entries(inputs).map(([name, input]) => [name, input.value]);
    go(topic.rowsAddress(Object.fromEntries(given.filter(([, value]) => value))));
  }
  const labels = [h('label', {}, 'Partition', inputs.partition), h('label', {}, 'Offset', inputs.offset)];
  return h('form', { onsubmit }, labels, h('button', { id: 'go' }, 'Go'));
}

/** @param {AbortSignal} signal @param {TopicName} topic @param {URLSearchParams} query */
export function rowsPage(signal, topic, query) {
  const [partition, offset] = [query.get('partition') ?? '0', query.get('offset') ?? ''];
  const at = (/** @type {Record<string, string | bigint>} */ place) => topic.rowsAddress({ partition, ...place });
  const [buttons, status, body] = [h('div', { class: 'actions' }), h('div'), h('div')];
  const focused = document.activeElement?.id;

  async function load() {
    if (!/^\d{1,5}$/.test(partition) || !/^\d{0,18}$/.test(offset)) {
      return show(status, banner('bad', 'A partition and an offset are whole numbers.'));
    }
    // The name is from the address, so nothing is read until it is known to be a topic's, and not a view's.
    const options = await optionsOf(signal, topic);
    if (!options) return show(status, empty(NO_TOPIC));
    const [extent] = await select(signal, EXTENT, topic.schema, topic.label, partition);
    if (!extent)
      return show(status, empty(`There is no partition ${partition}: the last is ${options.partitions - 1}.`));
    const start = BigInt(extent.start_offset ?? 0);
    const sql = `SELECT _offset, _timestamp, ${options.cleanup === 'compact' ? '_deleted, ' : ''}*, _headers
      FROM ${topic.sql} AT OFFSET $1 WHERE _partition = $2 LIMIT $3`;
    const fetchRows = (/** @type {bigint} */ from, /** @type {number} */ most) =>
      read(signal, sql, from, partition, most);
    const ends = [step('earliest', 'Earliest', at({ offset: start })), step('newest', 'Newest', at({}))];
    buttons.replaceChildren(...ends);

    const page = await fetchRows(BigInt(offset || -PAGE_ROWS), PAGE_ROWS);
    const offsets = page.rows.map(([own]) => BigInt(String(own)));
    const [first, last] = [offsets[0] ?? BigInt(offset || start), offsets.at(-1)];
    const next = last === undefined ? first : last + 1n;
    if (query.has('tail')) {
      const link = (/** @type {bigint} */ offset) => at({ offset });
      const view = tail(signal, { page, next, fetchRows, link });
      const stop = h('button', { id: 'tail', onclick: () => go(link(view.startOfLast(PAGE_ROWS))) }, 'Stop');
      buttons.replaceChildren(step('newest', 'Skip to newest', at({ tail: '1' })), stop);
      return body.replaceChildren(view.element);
    }

    const from = offset ? BigInt(offset) : first;
    const before = from - BigInt(PAGE_ROWS) > start ? from - BigInt(PAGE_ROWS) : start;
    const previous = step('previous', 'Previous', from > start && at({ offset: before }));
    const following = step('next', 'Next', last !== undefined && at({ offset: next }));
    const follow = step('tail', 'Live tail', at(offset ? { offset, tail: '1' } : { tail: '1' }));
    follow.className = 'primary';
    buttons.replaceChildren(ends[0], previous, following, ends[1], follow);
    const bounds = `starts at offset ${count(extent.start_offset)} and ends at ${count(extent.end_offset)}`;
    const range = `The topic has ${plural(Number(options.partitions), 'partition')}. This one ${bounds}.`;
    const isCut = page.rows_left_out > 0 && ' These rows are large, so the page is short.';
    show(status, h('p', { class: 'note' }, range, isCut));
    const none = offset ? `There are no rows from offset ${count(offset)} on.` : 'This partition has no rows.';
    show(body, last === undefined ? empty(none) : dataTable('Rows', page.columns ?? [], page.rows));
  }

  load()
    .then(() => focused && !signal.aborted && document.getElementById(focused)?.focus({ preventScroll: true }))
    .catch((error) => {
      const report = reportOf(error);
      show(status, reportBanner(report.code === OFFSET_IS_GONE ? { ...report, hint: 'Choose Earliest.' } : report));
    });
  const title = heading('Rows', h('span', {}, h('a', { href: '#/topics' }, 'Topics'), ' / ', topic.link()));
  return [title, h('div', { class: 'toolbar' }, chooser(topic, partition, offset), buttons), status, body];
}
