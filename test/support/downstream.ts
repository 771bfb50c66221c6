/** The most of these events that fall in one window. They are times, unless `timeOf` is given. */
export function mostInWindow(events, windowMs: number, timeOf = (time) => time) {
  const sorted = events.map(timeOf).sort((a, b) => a - b);
  let most = 0;
  for (let first = 0, last = 0; last < sorted.length; last++) {
    while (sorted[last]! - sorted[first]! >= windowMs) first++;
    most = Math.max(most, last - first + 1);
  }
  return most;
}
