/** Each case has a worker of its own, since a process's peak memory never falls. */
import { gzipSync } from "node:zlib";
import { until } from "../support/wait.js";
import { figure } from "./report.js";
import { inParallel, withRig } from "./rig.js";

const MIB = 1024 * 1024;
const JSON_TYPE = { "content-type": "application/json" };
const LONG = { timeout: 1_200_000, interval: 1000 };

/** A table of about this many bytes. */
function table(bytes: number) {
  const row = (i: number) =>
    `{"id":${1e6 + i},"city":"Town ${100 + (i % 900)}","delay":${10 + (i % 90)},"at":[51.5072,-0.1276]}`;
  const count = Math.floor(bytes / (row(0).length + 1));
  return Buffer.from(`[${Array.from({ length: count }, (_, i) => row(i)).join()}]`);
}

async function expectStatus(request, status = 202) {
  const reply = await request;
  if (reply.status !== status) throw new Error(`${reply.status}: ${reply.text.slice(0, 300)}`);
  return reply;
}

const allDone = (api, queue: string, count: number) =>
  until(async () => (await api.counts(queue)).done >= count, LONG);

/** Does `work` on a new worker, while a job with a lease of 5 s runs there. */
async function measure(rig, name: string, work, env = {}) {
  const { api, usage, stop } = await rig.start("memory", { eager: true, env });
  const watched = async () => (await api.get("/watched")).body;
  const { id } = (await api.post("/queues/neighbour/jobs", {})).body;
  await until(async () => (await watched()).starts > 0);
  await api.post("/watch");
  await work(api);
  const { starts, aborts, stallMs } = await watched();
  // A worker that has died and been replaced has no start to show.
  const lost = starts === 1 && aborts === 0 ? 0 : 1;
  figure(`${name}: peak MB`, (await usage()).peakMb, { most: 900 });
  figure(`${name}: longest stall, ms`, stallMs, { most: 1000 });
  figure(`${name}: leases lost`, lost, { most: 0 });
  await api.delete(`/queues/neighbour/jobs/${id}`);
  await stop();
}

const largeJobs = (kind: string, body: Buffer, headers = {}) =>
  withRig(async (rig) => {
    await measure(rig, `sending 64 ${kind} jobs of 30 MiB`, async (api) => {
      await api.patch("/manage/queues/large", { paused: true });
      await inParallel(64, 4, () => expectStatus(api.post("/queues/large/jobs", body, headers)));
    });
    await measure(rig, `running 64 ${kind} jobs of 30 MiB`, async (api) => {
      await api.patch("/manage/queues/large", { paused: false });
      await allDone(api, "large", 64);
    });
  });

const requests = () =>
  withRig(async (rig) => {
    const small = { NODE_OPTIONS: "--max-old-space-size=400" };
    const empties = gzipSync(`[${"{},".repeat(11_000_000)}{}]`);
    const zipped = { ...JSON_TYPE, "content-encoding": "gzip" };
    const refuse = (api) =>
      inParallel(16, 16, () => expectStatus(api.post("/queues/large/jobs", empties, zipped), 413));
    await measure(rig, "16 bodies of [{},{},…], 400 MB heap", refuse, small);

    await measure(rig, "1 MiB, keyed, to 200 bindings", async (api) => {
      let next = 0;
      await inParallel(200, 8, async () => {
        const name = `bound${next++}`;
        await api.put(`/manage/queues/${name}`, { kind: "pull" });
        await api.put(`/manage/topics/all/bindings/${name}`, { patterns: ["#"] });
      });
      const { body } = await expectStatus(api.post("/topics/all?key=k", table(MIB), JSON_TYPE));
      if (body.jobs.length !== 200) throw new Error(`${body.jobs.length} queues got a job.`);
    });

    await measure(rig, "one keyed JSON submit of 31 MiB", (api) =>
      expectStatus(api.post("/queues/large/jobs?key=k&delay=3600", table(31 * MIB), JSON_TYPE)),
    );

    const filler = await rig.start("memory", { eager: true });
    await filler.api.post("/queues/results/batch", Array(1000).fill({ data: 1 }));
    await allDone(filler.api, "results", 1000);
    await filler.stop();
    await measure(rig, "listing 1,000 results of 60 KB", async (api) => {
      let count = 0;
      let cursor = "";
      do {
        const { body } = await api.get(
          `/manage/queues/results/jobs?state=done&limit=1000${cursor}`,
        );
        count += body.jobs.length;
        cursor = body.cursor && `&cursor=${body.cursor}`;
      } while (cursor);
      if (count !== 1000) throw new Error(`${count} jobs were listed.`);
    });
  });

export async function memory() {
  await requests();
  await largeJobs("binary", Buffer.alloc(30 * MIB, "bytes"));
  await largeJobs("JSON", table(30 * MIB), JSON_TYPE);
}
