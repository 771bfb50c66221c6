/** One job of the queue "work", beside a queue "kids" for its children. */
import { defineQueue, PermanentError } from "../../shared/memory/index.js";
import { openSite } from "./site.js";

export const names = (entries = []) => entries.map(({ name }) => name);
export const lastError = ({ errors }) => errors.at(-1)?.message;

/**
 * Sends a job to `handler(job, step, act)`, and gives the means to drive it. `step(name, options?)` is a
 * `job.step` of `act(name)`, which gives the name. That takes `takes[name]` seconds, and fails `fails[name]` times, or
 * once with each error if that is a list. A child gives its payload, unless that is in `broken`.
 */
export async function start(
  handler,
  { fails = {}, takes = {}, broken = [], send = {}, kids: kidOptions = {}, ...options } = {},
) {
  /** The steps that began, those that succeeded, and the payloads of the children that began. */
  const [tried, did, kidRuns] = [[], [], []];

  async function act(name) {
    const earlier = tried.filter((other) => other === name).length;
    tried.push(name);
    if (takes[name]) await site.pause(takes[name]);
    const error = earlier < fails[name] ? new Error(`No ${name}.`) : fails[name]?.[earlier];
    if (error) throw error;
    did.push(name);
    return name;
  }

  const kids = defineQueue({
    name: "kids",
    handler({ data }) {
      kidRuns.push(data);
      if (broken.includes(data)) throw new PermanentError(`No ${data}.`);
      return data;
    },
    ...kidOptions,
  });
  const workOf = (code, more?) =>
    defineQueue({
      name: "work",
      handler: (job) => code(job, (name, ...rest) => job.step(name, () => act(name), ...rest), act),
      ...{ backoffSeconds: 1, ...options, ...more },
    });
  let work = workOf(handler);
  const site = openSite([work, kids]);
  const { api } = site;

  function jobOf(id) {
    const get = () => api.job("work", id);
    const redrive = async (how?) =>
      (await api.post("/manage/queues/work/redrive", { ids: [id], ...how })).body;

    /** The job once it has ended, or as it stands after so long. */
    async function end(withinSeconds = 1800) {
      for (let passed = 0, seconds = 1; ; passed += seconds, seconds = Math.ceil(passed / 2)) {
        await site.pass(seconds);
        const job = await get();
        if (!["queued", "running"].includes(job.state) || passed > withinSeconds) return job;
      }
    }

    return {
      ...{ id, get, end, redrive },
      /** Redrives the job, and gives it once it has ended again. */
      again: (how?) => redrive(how).then(() => end()),
      /** The job after so many seconds. */
      after: (seconds) => site.pass(seconds).then(get),
      /** Gives the reply's status with its problem's code, or with "duplicate". */
      async event(name, data?, key?) {
        const path = `/queues/work/jobs/${id}/events/${name}`;
        const headers = {
          "content-type": "application/json",
          ...(key && { "idempotency-key": key }),
        };
        const { status, body } = await api.post(path, JSON.stringify(data), headers);
        return `${status} ${body.code ?? (body.duplicate ? "duplicate" : "")}`.trim();
      },
    };
  }

  const another = async (data = {}, how?) => jobOf((await work.send(data, how)).id);
  return {
    ...(await another({}, send)),
    ...{ site, api, kids, tried, did, kidRuns, another },
    work: () => work,
    /** Replaces the handler, and with `more` the queue's options, on a new worker. */
    deploy: (code, more?) => site.deploy([(work = workOf(code, more)), kids]),
    mendKids: () => void broken.splice(0),
    listKids: async (state) => (await api.get(`/manage/queues/kids/jobs?state=${state}`)).body.jobs,
  };
}
