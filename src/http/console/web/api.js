// The calls to the node, and the login that they carry.

/**
 * @typedef {{detail?: ?string, hint?: ?string, context?: ?string}} Particulars
 * @typedef {{severity: string, code: string, message: string} & Particulars} Report
 * @typedef {null | string | {start: string, bytes: number}} Value Postgres's text, or the start of a long one.
 * @typedef {{name: string, type: string, relation: ?number}} Heading
 * @typedef {object} Outcome
 * @property {?Heading[]} columns
 * @property {Value[][]} rows
 * @property {number} rows_left_out
 * @property {boolean} is_stopped
 * @property {?string} tag
 * @property {null | 'rolled_back' | 'unknown'} fate
 * @typedef {object} Transcript
 * @property {Outcome[]} results
 * @property {Report[]} notices
 * @property {number} notices_left_out
 * @property {?Report} error
 * @property {boolean} was_left_open
 * @typedef {{token: string, user: string, is_trusted: boolean}} Login
 * @typedef {Record<string, any>} Row Each value is text, or null.
 */

const LOGIN_KEY = 'millrace-login';
const MOST_ROWS = 50_000;

/** The code of a call that got no answer. */
export const LOST = '08006';

export class Failure extends Error {
  /** @param {Report} report */
  constructor(report) {
    super(report.message);
    this.report = report;
  }
}

/** @param {unknown} error @returns {Report} */
export function reportOf(error) {
  return error instanceof Failure ? error.report : { severity: 'ERROR', code: '', message: String(error) };
}

/** Unlike a cookie, this storage belongs to one port, and is never sent unasked. @returns {?Login} */
export function currentLogin() {
  return JSON.parse(localStorage.getItem(LOGIN_KEY) ?? 'null');
}

/** @param {string} name @param {object} body @param {AbortSignal} [signal] @returns {Promise<any>} */
async function post(name, body, signal) {
  const headers = { 'X-Millrace-Console': '1', Authorization: `Bearer ${currentLogin()?.token ?? ''}` };
  let response, answer;
  try {
    response = await fetch(`api/${name}`, { method: 'POST', headers, body: JSON.stringify(body), signal });
    answer = await response.json();
  } catch {
    signal?.throwIfAborted();
    throw new Failure({ severity: 'ERROR', code: LOST, message: 'the node did not answer' });
  }
  if (!response.ok) throw new Failure(answer.error);
  return answer;
}

/** @param {string} user @param {string} [password] */
export async function logIn(user, password) {
  localStorage.setItem(LOGIN_KEY, JSON.stringify(await post('login', { user, password })));
}

/** @param {Report} [reason] */
function forgetLogin(reason) {
  localStorage.removeItem(LOGIN_KEY);
  dispatchEvent(new CustomEvent('logged-out', { detail: reason }));
}

/** @param {unknown} error */
const isLoginError = (error) => reportOf(error).code.startsWith('28');

export async function logOut() {
  try {
    await post('logout', {});
  } catch (error) {
    if (!isLoginError(error)) return forgetLogin(reportOf(error));
  }
  forgetLogin();
}

/**
 * A call that is refused for its login has run nothing, so a trusted role logs in again and repeats it.
 * @param {string} name @param {object} body @param {AbortSignal} [signal]
 */
export async function call(name, body, signal) {
  const login = currentLogin();
  try {
    return await post(name, body, signal).catch(async (error) => {
      if (!isLoginError(error) || !login?.is_trusted || !currentLogin()) throw error;
      await logIn(login.user);
      return post(name, body, signal);
    });
  } catch (error) {
    if (isLoginError(error) && currentLogin()) forgetLogin(reportOf(error));
    throw error;
  }
}

/**
 * One of the pages' own reads.
 * @param {AbortSignal} signal @param {string} sql @param {...(string | number | bigint)} params
 * @returns {Promise<Outcome>}
 */
export async function read(signal, sql, ...params) {
  const request = { sql, params: params.map(String), most_rows: MOST_ROWS, is_read_only: true };
  /** @type {Transcript} */
  const { results, error } = await call('sql', request, signal);
  if (error) throw new Failure(error);
  return results[0];
}

/**
 * The same, as objects. It fails rather than give a part of the rows as if it were all.
 * @param {AbortSignal} signal @param {string} sql @param {...string} params
 * @returns {Promise<Row[]>}
 */
export async function select(signal, sql, ...params) {
  const { columns, rows, rows_left_out } = await read(signal, sql, ...params);
  if (rows_left_out) {
    const message = `this page would need more than ${rows.length} rows`;
    throw new Failure({ severity: 'ERROR', code: '54000', message, hint: 'Query the sys views on the SQL page.' });
  }
  const plain = (/** @type {Value} */ value) => (value && typeof value === 'object' ? `${value.start}…` : value);
  return rows.map((row) => Object.fromEntries((columns ?? []).map(({ name }, index) => [name, plain(row[index])])));
}
