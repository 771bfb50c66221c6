import { MAX_DEPTH } from "./strict-json.js";

/** The limits that users are told of. Azure's own are in `storage/store.ts`. */
export const MAX = {
  /** A request, payload, result or step value. */
  bytes: 32 * 1024 * 1024,
  batchJobs: 10_000,
  /** The payloads of one `job.sendMany`, which are stored together before they are sent. */
  sendListBytes: 128 * 1024 * 1024,
  keyCharacters: 1024,
  jsonDepth: MAX_DEPTH,
  jsonNumberCharacters: 1000,
  /** The densest real file measured, TopoJSON, has 11 million and 3.8 million in 32 MiB. */
  jsonValues: 15_000_000,
  jsonContainers: 5_000_000,
  /** The values in a request that carries no payload or result. */
  commandValues: 100_000,
  /** A page of jobs ends with the job that takes it past this. */
  pageBytes: 4 * 1024 * 1024,
  waitSeconds: 60,
  /** A delay, back-off or retention: ten years. */
  seconds: 10 * 365 * 24 * 60 * 60,
  contentTypeCharacters: 256,
  headerBytes: 16 * 1024,
  progressBytes: 4096,
  /** What a job keeps of its log. */
  logLines: 200,
  logBytes: 32 * 1024,
  logLineCharacters: 4000,
  /** The steps and waits of one job. */
  steps: 10_000,
  /** The waits that are open at once lie in the job's row, and take about 100 bytes each. */
  openWaitBytes: 320 * 1024,
  stepNameCharacters: 100,
  /** The events of one job, and the data of each. */
  events: 10_000,
  eventBytes: 1024 * 1024,
  scheduleDataBytes: 32 * 1024,
  routingKeyBytes: 255,
  concurrency: 1000,
  receiveJobs: 100,
  /** The jobs in one call of a batch handler. */
  callJobs: 1000,
} as const;

/** The most jobs in one wake-up. Claiming them takes 96 of a transaction's 100 operations. */
export const PACK_JOBS = 32;
