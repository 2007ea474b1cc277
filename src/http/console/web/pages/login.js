// The login form.

import { logIn, reportOf } from '../api.js';
import { h, heading, reportBanner, show } from '../dom.js';

/**
 * @param {boolean} isTrusted No password is asked for until the node wants one.
 * @param {import('../api.js').Report | undefined} reason @param {() => void} done
 */
export function loginPage(isTrusted, reason, done) {
  // The node refuses this connection itself, so a password must not be typed into it.
  if (reason?.code === '42501') return [heading('Log in'), reportBanner(reason)];
  const user = h('input', { required: true, autofocus: true, autocomplete: 'username', autocapitalize: 'none' });
  const password = h('input', { type: 'password', autocomplete: 'current-password' });
  const asked = h('label', { hidden: isTrusted && !reason }, 'Password', password);
  const status = h('div', {}, reason && reportBanner(reason));
  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await logIn(user.value, password.value || undefined);
      done();
    } catch (error) {
      show(status, reportBanner(reportOf(error)));
      [asked.hidden, password.value] = [false, ''];
      password.focus();
    }
  }
  const fields = [h('label', {}, 'Role', user), asked, h('button', { class: 'primary' }, 'Log in')];
  return [h('form', { class: 'card login', onsubmit }, heading('Log in'), status, fields)];
}
