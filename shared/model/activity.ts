/** What the app counts for its metrics and plots. */

export type Sums = Partial<Record<string, number>>;

/** The steps that each plot is made of. */
export const RANGES = { hour: { stepMs: 60_000, steps: 60 }, day: { stepMs: 900_000, steps: 96 } };

export type PlotRange = keyof typeof RANGES;

/** A queue's outcomes: in all, and by the number of each recent step. */
export type History = { totals: Sums } & Record<PlotRange, Record<string, Sums>>;

export const noHistory = (): History => ({ totals: {}, hour: {}, day: {} });
