// Numbers and times as people read them.

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const capital = (code) => code[0].toUpperCase() + code.slice(1).replaceAll("_", " ");
export const between = (start, end) => (new Date(end) - new Date(start)) / 1000;

export function duration(seconds) {
  if (seconds < 90) return `${seconds < 10 ? +seconds.toFixed(1) : Math.round(seconds)} s`;
  if (seconds < 600) return `${+(seconds / 60).toFixed(1)} min`;
  const minutes = Math.round(seconds / 60);
  if (minutes < 60) return `${minutes} min`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h ${minutes % 60} min` : `${Math.round(minutes / 1440)} days`;
}

export function moment(value) {
  const at = new Date(value);
  const day = at.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return at.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
}

/** How long a live attempt has run, and how long ago it last gave a sign of life. */
export const pulse = ({ elapsed_seconds: elapsed, silent_seconds: silent }) =>
  `${duration(Math.round(elapsed))} · ${silent < elapsed ? `seen ${duration(Math.round(silent))} ago` : "no heartbeat yet"}`;

/** The service's sentence, with its times in the reader's zone. */
export const local = (message) => message.replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ/g, moment);

/** A reason for a list. Of a running task it keeps why it was chosen; of a finished one, how it ended. */
export const brief = ({ code, message }) => local(message.split(" When chosen: ").at(code === "running" ? -1 : 0));
