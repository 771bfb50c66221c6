/** Commits as version 0.1.0 would: with no tally, and with no mark that the queue is active. */
export async function commitUncounted(table, partition: string, operations) {
  const kept = operations.filter(({ key }) => !/^(queue-count|active)\|/.test(key));
  const etags = kept.length > 0 ? await table.commit(partition, kept) : [];
  return operations.map((_, i) => etags[i] ?? "unused");
}
