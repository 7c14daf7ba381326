// Numbers, times and reasons as people read them.

const USD = { style: "currency", currency: "USD" };

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const spoken = (code) => code.replaceAll("_", " ");
export const capital = (code) => code[0].toUpperCase() + spoken(code.slice(1));
export const byName = (a, b) => a.localeCompare(b, "en", { numeric: true });
export const between = (start, end) => (new Date(end) - new Date(start)) / 1000;

/** A duration as the service writes it in its sentences, which stand beside these figures. */
export function duration(seconds) {
  const pair = (total, unit) => `${Math.floor(total / 60)} ${unit} ${String(total % 60).padStart(2, "0")}`;
  if (seconds < 90) return `${+seconds.toPrecision(3)} s`;
  if (seconds < 600 && Math.round(seconds) % 60) return pair(Math.round(seconds), "min");
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : pair(minutes, "h");
}

export function moment(value) {
  const at = new Date(value);
  const day = at.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return at.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
}

/** To the minute, and with its year if that is another one. */
export function day(value) {
  const at = new Date(value);
  const year = at.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return at.toLocaleString([], {
    year,
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  });
}

const ago = (seconds) => `${duration(Math.round(seconds))} ago`;

/** The parts that are there, as one line. */
export const line = (...parts) => parts.filter(Boolean).join(" · ");

export const dollars = (cost) => (cost < 0.005 ? "under $0.01" : cost.toLocaleString("en", USD));

/** What a plan, a task or an attempt has used. */
export function spent({ tokens, token_budget: budget, cost }) {
  const used = budget == null ? tokens && count(tokens, "token") : `${number(tokens)} of ${count(budget, "token")}`;
  return line(used, cost && dollars(cost));
}

/** How long a live attempt has run, how long ago it last gave a sign of life, and what it has used. */
export const pulse = ({ elapsed_seconds: elapsed, silent_seconds: silent, tokens }) =>
  line(duration(Math.round(elapsed)), silent < elapsed ? `seen ${ago(silent)}` : "no heartbeat yet", spent({ tokens }));

export const attemptName = ({ attempt, merges }) => (merges ? `Merge of attempt ${merges}` : `Attempt ${attempt}`);

/** What a live attempt last said that it was doing. */
export const doing = ({ progress, progress_age_seconds: age }) => progress && `${progress} (${ago(age)})`;

/** A reason's sentence. Only a time that comes as a field is put in the reader's zone. */
export const sentence = ({ code, message, until }) =>
  code === "backing_off" && until ? `${message} It may start again at ${moment(until)}.` : message;
