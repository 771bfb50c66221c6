/** Changes many jobs, a slice to a request. */
import { chunks } from "../../shared/base/tasks.js";
import type { BulkReply, JobDetail } from "../../shared/model/api.js";
import type { Transport } from "../../shared/client/transport.js";
import { note, withProgress } from "./output.js";
import { UsageError } from "./remote.js";

interface Bulk {
  path: string[];
  bodies: object[];
  /** The label of the progress bar. */
  doing: string;
  /** Says how many jobs changed, as in "Moved 3 jobs". */
  did: (count: number) => string;
  /** Sees each reply, for what else a route tells. */
  onReply?: (reply: object) => void;
}

const IDS_PER_REQUEST = 100;

/** The bodies that select these jobs. */
export function byIds(jobs: JobDetail[]): { ids: string[] }[] {
  return chunks(
    jobs.map(({ id }) => id),
    IDS_PER_REQUEST,
  ).map((ids) => ({ ids }));
}

export interface Labels {
  group?: string;
  tenant?: string;
}

/** For a command that takes ids, a group or a tenant. Gives nothing for ids. */
export function selectedLabels(verb: string, names: string[], labels: Labels): Labels | undefined {
  if ([names.length, labels.group, labels.tenant].filter(Boolean).length !== 1)
    throw new UsageError(`Say what to ${verb} in one way: ids, --group or --tenant.`);
  return names.length > 0 ? undefined : labels;
}

/** Posts each body, follows its cursor to the end, and adds up the replies. */
export async function changeJobs(
  transport: Transport,
  retries: () => number,
  { path, bodies, doing, did, onReply }: Bulk,
): Promise<Required<Pick<BulkReply, "count" | "skipped">>> {
  const total = { count: 0, skipped: 0 };
  const retriesBefore = retries();
  try {
    await withProgress(doing, undefined, async (progress) => {
      for (const body of bodies) {
        let cursor: string | undefined;
        do {
          const reply = await transport<BulkReply>({
            method: "POST",
            path,
            json: { ...body, cursor },
          });
          progress((total.count += reply.count));
          total.skipped += reply.skipped ?? 0;
          onReply?.(reply);
          cursor = reply.cursor;
        } while (cursor);
      }
    });
  } catch (error) {
    if (total.count > 0) note(`${did(total.count)} before the failure below.`);
    throw error;
  }
  if (retries() > retriesBefore) {
    note("A request was sent again. Jobs that its first try changed are missing from the count.");
  }
  return total;
}
