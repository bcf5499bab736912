// Numbers, times and people in words. Times are in the browser's time zone.

const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const MINUTE = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const SHORT_DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export const number = (value) => value.toLocaleString(undefined, { maximumFractionDigits: 2 });
export const share = (value) => `${Math.round(100 * value)}%`;
export const day = (seconds) => DAY.format(1000 * seconds);
export const clock = (seconds) => CLOCK.format(1000 * seconds);
export const minute = (seconds) => MINUTE.format(1000 * seconds);
export const moment = (seconds) => `${day(seconds)}, ${clock(seconds)}`;
export const nameOf = (person) => person.name ?? `Person ${person.number}`;

/** From YYYY-MM-DD, which is already the site's own day. */
export const calendarDay = (date) => SHORT_DAY.format(new Date(`${date}T12:00`));
export const longDay = (date) => DAY.format(new Date(`${date}T12:00`));

export function count(value, one, many = `${one}s`) {
  return `${number(value)} ${value === 1 ? one : many}`;
}

/** Without the day, if that is today. */
export function briefMoment(seconds) {
  if (isToday(seconds)) return minute(seconds);
  return `${SHORT_DAY.format(1000 * seconds)}, ${minute(seconds)}`;
}

/** The same, to the second. */
export function briefClock(seconds) {
  return isToday(seconds) ? clock(seconds) : moment(seconds);
}

/** In a few letters. */
export function timeAgo(seconds) {
  const minutes = Math.floor((Date.now() / 1000 - seconds) / 60);
  if (minutes === 0 || minutes === -1) return "now";
  if (minutes > 0 && minutes < 60) return `${minutes} min`;
  if (minutes > 0 && minutes < 24 * 60) return `${Math.floor(minutes / 60)} h`;
  return SHORT_DAY.format(1000 * seconds);
}

export function labelOfTrack({ person, possibly }) {
  if (possibly) return `Possibly ${possibly}`;
  return person?.name ?? person?.number ?? "";
}

function isToday(seconds) {
  return day(seconds) === day(Date.now() / 1000);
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
