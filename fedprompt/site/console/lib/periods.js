// The periods that a user can choose, in whole days of the site's calendar.

const DAY_S = 86_400;

/** Each has its value in an address, its words, and how many days ago it began and ended. */
export const PERIODS = [
  ["today", "Today", { since: 0 }],
  ["yesterday", "Yesterday", { since: 1, until: 1 }],
  ["week", "Last 7 days", { since: 6 }],
  ["month", "Last 30 days", { since: 29 }],
  ["all", "All time", {}],
];

const daysOf = (period) => PERIODS.find(([value]) => value === period)?.[2];

export const isPeriod = (period) => daysOf(period) !== undefined;

/** As a report takes it. The server knows when the site's days begin. */
export function timesOf(period) {
  const ends = Object.entries(daysOf(period)).map(([end, days]) => [end, `today-${days}d`]);
  return Object.fromEntries(ends);
}

/** In seconds since 1970, given when today began. A change of the clocks may shift it an hour. */
export function secondsOf(period, midnight) {
  const { since, until } = daysOf(period);
  const before = (days) => (Number.isFinite(days) ? midnight - DAY_S * days : null);
  return { since: before(since), until: before(until - 1) };
}
