// Shows the page that the address names. An address gives names and numbers only, never SQL.

import { currentLogin, logIn, logOut, reportOf } from './api.js';
import { empty, h, heading, show } from './dom.js';
import { TopicName } from './names.js';
import { groupPage, groupsPage } from './pages/groups.js';
import { loginPage } from './pages/login.js';
import { nodesPage } from './pages/nodes.js';
import { rowsPage } from './pages/rows.js';
import { sinkPage, sinksPage } from './pages/sinks.js';
import { sqlPage } from './pages/sql.js';
import { topicPage } from './pages/topic.js';
import { topicsPage } from './pages/topics.js';

const [main, nav, account] = ['main', 'nav', '#account'].map(
  (selector) => /** @type {HTMLElement} */ (document.querySelector(selector)),
);
let current = new AbortController();
/** Whose page is shown. */
let shown = currentLogin();

/** @param {string} path @returns {string[]} */
function partsOf(path) {
  try {
    return path.split('/').slice(1).map(decodeURIComponent);
  } catch {
    return ['unknown'];
  }
}

/** @param {string[]} parts @param {URLSearchParams} query @param {AbortSignal} signal @returns {Element[]} */
function page([section, ...names], query, signal) {
  const topic = () => new TopicName(names[0], names[1]);
  switch (`${section} ${names.length}`) {
    case 'topics 0':
      return topicsPage(signal);
    case 'topics 2':
      return topicPage(signal, topic());
    case names[2] === 'rows' && 'topics 3':
      return rowsPage(signal, topic(), query);
    case 'groups 0':
      return groupsPage(signal);
    case 'groups 1':
      return groupPage(signal, names[0]);
    case 'sinks 0':
      return sinksPage(signal);
    case 'sinks 1':
      return sinkPage(signal, names[0]);
    case 'nodes 0':
      return nodesPage(signal);
    case 'sql 0':
      return sqlPage(shown?.user ?? '');
    default:
      return [heading('Not found'), empty('The console has no such page.')];
  }
}

/** @param {import('./api.js').Report} [reason] Why nobody is logged in. */
function render(reason) {
  const [wasTrusted, focused] = [Boolean(shown?.is_trusted), document.activeElement?.id];
  current.abort();
  [current, shown] = [new AbortController(), currentLogin()];
  const [path, query] = location.hash.split('?');
  const [section, ...names] = partsOf(path);
  const parts = [section || 'topics', ...names];
  nav.hidden = !shown;
  for (const link of nav.querySelectorAll('a')) link.ariaCurrent = link.hash === `#/${parts[0]}` ? 'page' : null;
  show(account, shown && [h('span', {}, shown.user), h('button', { onclick: logOut }, 'Log out')]);
  const content = shown
    ? page(parts, new URLSearchParams(query), current.signal)
    : loginPage(wasTrusted, reason, render);
  main.replaceChildren(...content);
  const next = (focused && document.getElementById(focused)) || main.querySelector('[autofocus]') || main;
  if (next instanceof HTMLElement) next.focus({ preventScroll: true });
}

/** @type {import('./api.js').Report | undefined} */
let refusal;
if (!shown) await logIn('millrace').catch((error) => (refusal = reportOf(error)));
render(refusal?.code === '28P01' ? undefined : refusal);

addEventListener('hashchange', () => {
  if (shown) render();
  scrollTo(0, 0);
});
addEventListener('logged-out', (event) => render(/** @type {CustomEvent} */ (event).detail ?? undefined));
addEventListener('storage', () => currentLogin()?.user !== shown?.user && render());
