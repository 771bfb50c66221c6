export const range = (length: number) => Array.from({ length }, (_, n) => n);
export const sum = (numbers: number[]) => numbers.reduce((total, n) => total + n, 0);

/** The items of a batch, whose payloads count from 0. `more` is their options, or makes them. */
export const items = (count: number, more: object | ((n: number) => object) = {}) =>
  range(count).map((data) => ({ data, ...(typeof more === "function" ? more(data) : more) }));

/** Every page that `read` gives, for as long as the last has a cursor. */
export async function pagesOf(read: (cursor?: string) => Promise<{ cursor?: string }>) {
  const pages = [await read()];
  while (pages.at(-1).cursor) pages.push(await read(pages.at(-1).cursor));
  return pages;
}
