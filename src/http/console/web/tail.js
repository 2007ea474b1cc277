// The live tail. Each read goes on from the last row that was drawn, so it falls behind rather than skip a row.

import { LOST, reportOf } from './api.js';
import { badge, banner, h, reportBanner, show } from './dom.js';
import { count, plural } from './format.js';
import { pause } from './poll.js';
import { dataRow, dataTable } from './tables.js';

/** @typedef {import('./api.js').Outcome} Outcome */

const MOST_ROWS = 500;
const MOST_CHARS = 8 << 20;
const PERIOD_MS = 500;
const BEHIND_PERIOD_MS = 50;
const RETRY_MS = 2000;

/** @param {string} code */
const mayPass = (code) => code === LOST || /^(40|53|57)/.test(code);

/**
 * @param {AbortSignal} signal
 * @param {object} source
 * @param {Outcome} source.page The rows to begin with. The first column is `_offset`.
 * @param {bigint} source.next
 * @param {(from: bigint, most: number) => Promise<Outcome>} source.fetchRows
 * @param {(offset: bigint) => string} source.link
 */
export function tail(signal, { page, next, fetchRows, link }) {
  const columns = page.columns ?? [];
  const [status, box] = [h('div'), dataTable('Rows', columns, [])];
  /** @type {{offset: bigint, chars: number, element: Element}[]} */
  const kept = [];
  const first = BigInt(String(page.rows[0]?.[0] ?? next));
  let [chars, dropped] = [0, 0];

  /** @param {Outcome} outcome */
  function append({ rows }) {
    const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    for (const row of rows) {
      const own = { offset: BigInt(String(row[0])), chars: JSON.stringify(row).length, element: dataRow(columns, row) };
      box.querySelector('tbody')?.append(own.element);
      kept.push(own);
      [chars, next] = [chars + own.chars, own.offset + 1n];
    }
    while (kept.length > MOST_ROWS || (chars > MOST_CHARS && kept.length > 1)) {
      const [oldest] = kept.splice(0, 1);
      oldest.element.remove();
      [chars, dropped] = [chars - oldest.chars, dropped + 1];
    }
    if (isAtEnd) box.scrollTop = box.scrollHeight;
  }

  /** @param {Element} state */
  function describe(state) {
    const earlier = h('a', { href: link(first) }, plural(dropped, 'earlier row'));
    const gone = dropped > 0 && [' ', earlier, ' scrolled out of view.'];
    return h('p', { class: 'note' }, state, ` The next offset is ${count(next)}.`, gone);
  }

  async function follow() {
    for (let outcome = page; !signal.aborted;) {
      // A topic that was dropped and made again has new offsets, and its columns tell of that too.
      if (JSON.stringify(outcome.columns) !== JSON.stringify(columns)) {
        const changed = banner('warn', 'The topic was replaced, or its columns have changed. Start the tail again.');
        return show(status, describe(badge('bad', 'stopped')), changed);
      }
      append(outcome);
      const isBehind = outcome.rows.length === MOST_ROWS || outcome.rows_left_out > 0;
      show(status, describe(isBehind ? badge('warn', 'catching up') : badge('good', 'live')));
      await pause(isBehind ? BEHIND_PERIOD_MS : PERIOD_MS);
      for (;;) {
        try {
          outcome = await fetchRows(next, MOST_ROWS);
          break;
        } catch (error) {
          const report = reportOf(error);
          const state = mayPass(report.code) ? badge('warn', 'trying again') : badge('bad', 'stopped');
          show(status, describe(state), reportBanner(report));
          if (!mayPass(report.code)) return;
          await pause(RETRY_MS);
        }
      }
    }
  }

  // Once the caller has put it on the page, where it can scroll.
  queueMicrotask(follow);
  return {
    element: h('div', { class: 'tail' }, status, box),
    /** Where its last rows start. @param {number} rows */
    startOfLast: (rows) => (kept.at(-rows) ?? kept[0])?.offset ?? next,
  };
}
