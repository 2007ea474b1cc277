// Keeping a page fresh, for as long as it is open and in view.

import { reportOf } from './api.js';
import { h, reportBanner, show } from './dom.js';

const PERIOD_MS = 2000;
/** The second look comes sooner, since a rate takes two. */
const FIRST_PERIOD_MS = 700;
/** A page rests this many times as long as its queries took. */
const REST = 4;

/** Waits, and then until the tab is in view. @param {number} ms */
export async function pause(ms) {
  await new Promise((resolve) => setTimeout(resolve, ms));
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener('visibilitychange', resolve, { once: true }));
  }
}

/**
 * Calls `refresh` again and again. Returns the element that says when it fails.
 * @param {AbortSignal} signal @param {() => Promise<void>} refresh
 */
export function poll(signal, refresh) {
  const status = h('div', {}, h('p', { class: 'loading' }, 'Loading…'));
  (async () => {
    let stale = '';
    for (let period = FIRST_PERIOD_MS; !signal.aborted; period = PERIOD_MS) {
      const began = performance.now();
      try {
        await refresh();
        stale = ` What is shown is from ${new Date().toLocaleTimeString()}.`;
        show(status);
      } catch (error) {
        show(status, reportBanner(reportOf(error), h('p', {}, `Trying again.${stale}`)));
      }
      await pause(Math.max(period, REST * (performance.now() - began)));
    }
  })();
  return status;
}
