// Figures as people read them. One that is not known is a dash, never a zero.

const UNKNOWN = '–';
const SHORT = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

/** @param {?string} text @returns {number} NaN for NULL. */
export const number = (text) => (text === null ? NaN : Number(text));

/** @param {ArrayLike<number> & Iterable<number>} values */
export const sum = (values) => [...values].reduce((total, value) => total + value, 0);

/** Exact, however large. @param {null | string | number | bigint} value */
export const count = (value) => (value === null || Number.isNaN(value) ? UNKNOWN : BigInt(value).toLocaleString('en'));

/** @param {number} value */
export const short = (value) => (Number.isNaN(value) ? UNKNOWN : SHORT.format(Math.round(value * 100) / 100));

/** @param {number} many @param {string} noun */
export const plural = (many, noun) => `${count(many)} ${noun}${many === 1 ? '' : 's'}`;

/** @param {number} value */
export function bytes(value) {
  if (Number.isNaN(value)) return UNKNOWN;
  const power = Math.min(5, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  const scaled = value / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 10 ? 1 : 0)} ${['B', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (Number.isNaN(seconds)) return UNKNOWN;
  const [size, unit] = seconds >= 172_800 ? [86_400, 'days'] : seconds >= 7200 ? [3600, 'h'] : [60, 'min'];
  return seconds < 120 ? `${Math.floor(seconds)} s` : `${Math.floor(seconds / size)} ${unit}`;
}

/** @param {?string} array Of integers, as Postgres prints it. @returns {string[]} */
export const items = (array) => array?.match(/\d+/g) ?? [];
