const LABEL = /^(grand |sub-?)?totals?:?$/i;

/** A spreadsheet adds up the exact numbers, but saves the rounded ones. */
const ROUNDING = 0.005;

/**
 * Returns a function that is given each row in turn, and says whether it is a row of totals. Such a
 * row is labelled so, and holds the sum of a column, from the top or from the last row of totals.
 * A plain "total" is also a word and a name, so it takes two rows above to count as a sum.
 */
export function totalsFinder(): (cells: string[]) => boolean {
  const fromTop: number[] = [];
  let fromLast: number[] = [];
  let rows = 0;
  return (cells) => {
    const amounts = cells.flatMap(readings);
    const isSum = (amount: number, i: number): boolean =>
      [fromTop[i], fromLast[i]].some(
        (sum = 0) => Math.abs(amount - sum) < Math.abs(sum) * ROUNDING,
      );
    const label = LABEL.exec(cells.find(Boolean) ?? "");
    const couldBeSum = rows++ >= 2 || label?.[1];
    if (label && couldBeSum && amounts.some(isSum)) {
      fromLast = [];
      return true;
    }
    for (const sums of [fromTop, fromLast]) {
      amounts.forEach((amount, i) => (sums[i] = (sums[i] ?? 0) + amount));
    }
    return false;
  };
}

/** The number in a cell, read once with a decimal point and once with a decimal comma. */
function readings(cell: string): number[] {
  return [cell.replace(/[^\d.-]/g, ""), cell.replace(/[^\d,-]/g, "").replace(",", ".")].map(
    (digits) => Number(digits) || 0,
  );
}
