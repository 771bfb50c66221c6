/** The dead letters that share an error's pattern. */
export interface Cause {
  count: number;
  /** The whole error of the latest. */
  example: string;
  /** The last few to die, newest first. */
  latest: { id: string; at: number }[];
}

/** What an instance has read of one shard's dead letters. */
export interface ShardCauses {
  /** By pattern. */
  causes: Map<string, Cause>;
  count: number;
  newestKey: string;
  isPartial: boolean;
  /** The shard's counter of dead letters when they were read. */
  entered: number;
  left: number;
}

const LATEST_JOBS = 5;

export function addToGroups(causes: Map<string, Cause>, pattern: string, cause: Cause): void {
  const known = causes.get(pattern);
  if (!known) return void causes.set(pattern, cause);
  const latest = [...known.latest, ...cause.latest].sort((a, b) => b.at - a.at);
  causes.set(pattern, {
    count: known.count + cause.count,
    example: (latest[0] === known.latest[0] ? known : cause).example,
    latest: latest.slice(0, LATEST_JOBS),
  });
}
