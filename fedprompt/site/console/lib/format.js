// Numbers, times and people in words. Times are in the browser's time zone.

const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const MINUTE = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const SHORT_DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export const number = (value) => value.toLocaleString(undefined, { maximumFractionDigits: 2 });
export const share = (value) => `${Math.round(100 * value)}%`;
export const day = (seconds) => DAY.format(1000 * seconds);
export const clock = (seconds) => CLOCK.format(1000 * seconds);
export const moment = (seconds) => `${day(seconds)}, ${clock(seconds)}`;
export const nameOf = (person) => person.name ?? `Person ${person.number}`;

/** From YYYY-MM-DD, which is already the site's own day. */
export const calendarDay = (date) => SHORT_DAY.format(new Date(`${date}T12:00`));

export function count(value, one, many = `${one}s`) {
  return `${number(value)} ${value === 1 ? one : many}`;
}

/** Without the day, if that is today. */
export function briefMoment(seconds) {
  const time = MINUTE.format(1000 * seconds);
  const isToday = day(seconds) === day(Date.now() / 1000);
  return isToday ? time : `${SHORT_DAY.format(1000 * seconds)}, ${time}`;
}

export function duration(seconds) {
  if (seconds === null) return "–";
  const whole = Math.round(seconds);
  const minutes = Math.round(seconds / 60);
  if (whole < 60) return `${whole} s`;
  if (whole < 600 && whole % 60) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  if (minutes < 60) return `${minutes} min`;
  return `${number(Math.floor(minutes / 60))} h ${minutes % 60} min`;
}

/** The time between two cameras, which is negative where their views overlap. */
export function walk(seconds) {
  return seconds < 0 ? "overlap" : duration(seconds);
}
