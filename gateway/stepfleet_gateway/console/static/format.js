// Values as people read them.

const NONE = "–";
const compact = new Intl.NumberFormat(undefined, { notation: "compact", maximumFractionDigits: 1 });

export const count = (number) => number.toLocaleString();
export const short = (number) => compact.format(number);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const clock = (time) => new Date(time).toLocaleTimeString([], { timeStyle: "short" });

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 59_950) return `${+(ms / 1000).toFixed(ms < 10_000 ? 2 : 1)} s`;
  const seconds = Math.round(ms / 1000);
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  return hours ? `${hours} h ${minutes % 60} min` : `${minutes} min ${seconds % 60} s`;
}

export function runTime(run) {
  const end = run.ended_at ? Date.parse(run.ended_at) : Date.now();
  return duration(Math.max(0, end - Date.parse(run.created_at)));
}

export function moment(time) {
  const date = new Date(time);
  if (date.toDateString() === new Date().toDateString()) return date.toLocaleTimeString();
  return `${date.toLocaleDateString([], { month: "short", day: "numeric" })}, ${clock(time)}`;
}

/** An unknown cost never reads as zero. */
export function cost(usd) {
  if (usd == null) return NONE;
  if (usd > 0 && usd < 0.0001) return "<$0.0001";
  return `$${usd.toFixed(usd > 0 && usd < 1 ? 4 : 2)}`;
}

export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  return `${+(number / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** Invisible characters are spelt out, so that they cannot hide or reorder what is approved. */
export function json(value) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, null, 2).replace(/\p{Cf}/gu, (found) =>
    found.split("").map(escape).join(""),
  );
}

/** Whole numbers past 2^53, such as ids, keep their digits. */
export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, context) =>
    context && Math.abs(typeof value === "number" && value) > Number.MAX_SAFE_INTEGER
      ? JSON.rawJSON(context.source)
      : value,
  );
}

export function indented(text) {
  try {
    return /^\s*[[{]/.test(text) ? json(parse(text)) : text;
  } catch {
    return text;
  }
}
