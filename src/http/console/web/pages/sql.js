// The SQL box. It outlives its page, so that looking at another neither loses the text nor hides how a run ended.

import { LOST, call, reportOf } from '../api.js';
import { badge, banner, h, heading, reportBanner, show } from '../dom.js';
import { count, plural } from '../format.js';
import { dataTable } from '../tables.js';

/** @typedef {import('../api.js').Transcript} Transcript */

const CANCEL_RETRY_MS = 200;
const RULES =
  'Each run is a session of its own, and a transaction left open is rolled back. Shown: 1,000 rows of a result, ' +
  '4 MB in all, 64 kB of a value.';

/** @param {import('../api.js').Outcome} outcome */
function result({ columns, rows, rows_left_out, is_stopped, tag, fate }) {
  const shown = is_stopped
    ? `Stopped after the first ${plural(rows.length, 'row')}: there are more.`
    : rows_left_out > 0 && `Only ${count(rows.length)} of its ${plural(rows.length + rows_left_out, 'row')} are shown.`;
  const summary = [
    !is_stopped && h('code', {}, tag ?? 'did not finish'),
    fate === 'rolled_back' && badge('warn', 'rolled back'),
    fate === 'unknown' && badge('bad', 'outcome unknown'),
    shown && badge('info', shown),
  ];
  const grid = columns && dataTable('Result', columns, rows);
  return h('section', { class: 'result' }, h('p', { class: 'summary' }, summary), grid);
}

/** @param {Transcript} transcript */
function output({ results, notices, notices_left_out, error, was_left_open }) {
  const advice = 'The transaction was left open, so it was rolled back. Put COMMIT in the same run to keep it.';
  return [
    error && failure(error, [LOST, '08007'].includes(error.code)),
    was_left_open && !error && banner('warn', advice),
    ...notices.map((notice) => reportBanner(notice)),
    notices_left_out > 0 && banner('info', `And ${plural(notices_left_out, 'more notice')}.`),
    ...results.map(result),
    !error && !results.length && banner('info', 'There was no statement to run.'),
  ];
}

/** @param {import('../api.js').Report} report @param {boolean} isUnknown */
function failure(report, isUnknown) {
  return reportBanner(
    report,
    isUnknown && h('p', {}, 'Whether its writes were stored is unknown: check before you run it again.'),
  );
}

function sqlBox() {
  const placeholder = 'SELECT * FROM sys.partitions';
  const editor = h('textarea', { 'aria-label': 'SQL', rows: 8, spellcheck: 'false', autofocus: true, placeholder });
  const [status, results] = [h('span', { class: 'note', role: 'status' }), h('div', { id: 'results' })];
  const runButton = h('button', { class: 'primary', onclick: run }, 'Run');
  const cancelButton = h('button', { disabled: true, onclick: cancel }, 'Cancel');
  /** The id of the run. @type {?number} */
  let running = null;

  async function run() {
    if (running !== null) return;
    const selected = editor.value.slice(editor.selectionStart, editor.selectionEnd);
    const [[id], began] = [crypto.getRandomValues(new Uint32Array(1)), performance.now()];
    [running, runButton.disabled, cancelButton.disabled] = [id, true, false];
    editor.focus();
    show(status, 'Running…');
    show(results);
    try {
      show(results, output(await call('sql', { sql: selected || editor.value, id })));
    } catch (error) {
      // Any other refusal comes before the SQL is run.
      show(results, failure(reportOf(error), [LOST, 'XX000', ''].includes(reportOf(error).code)));
    }
    [running, runButton.disabled, cancelButton.disabled] = [null, false, true];
    show(status, `${selected ? 'The selection took' : 'Took'} ${count(Math.round(performance.now() - began))} ms`);
  }

  /** The cancel may reach the node before the run does. */
  async function cancel() {
    for (const id = running; id !== null && running === id;) {
      show(status, 'Cancelling…');
      if ((await call('cancel', { id }).catch(() => null))?.was_running) return;
      await new Promise((resolve) => setTimeout(resolve, CANCEL_RETRY_MS));
    }
  }

  editor.onkeydown = (event) => {
    if (event.key === 'Escape') cancel();
    if (event.key !== 'Enter' || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    run();
  };
  const keys = h('span', { class: 'note' }, 'Ctrl+Enter runs the text, or the selection. Esc cancels.');
  const toolbar = h('div', { class: 'toolbar' }, h('div', { class: 'actions' }, runButton, cancelButton, status), keys);
  return [editor, toolbar, results, h('p', { class: 'note' }, RULES)];
}

/** @type {Element[] | undefined} */
let box;
let owner = '';

/** @param {string} user */
export function sqlPage(user) {
  if (!box || owner !== user) [box, owner] = [sqlBox(), user];
  return [heading('SQL'), ...box];
}
