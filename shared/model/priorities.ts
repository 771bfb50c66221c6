/** A priority's place in this list is its rank. */
export const PRIORITIES = ["high", "normal", "low"] as const;
