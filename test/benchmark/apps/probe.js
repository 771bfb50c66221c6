// What both apps report of themselves.

let runs = [];

/** Notes a handler's run: when its job was sent, when it started and ended, and any label. */
export function ran(sentAt, startedAt = Date.now(), label = undefined) {
  runs.push([sentAt, startedAt, Date.now(), label]);
}

export async function measured(load) {
  const start = performance.now();
  await load();
  const loadMs = performance.now() - start;
  const { app } = await import("@azure/functions");
  app.get("usage", () => {
    const { userCPUTime, systemCPUTime, maxRSS } = process.resourceUsage();
    const cpuMs = (userCPUTime + systemCPUTime) / 1000;
    return { jsonBody: { loadMs, cpuMs, peakMb: maxRSS / 1024, runs: runs.length } };
  });
  app.post("runs", () => {
    const jsonBody = runs;
    runs = [];
    return { jsonBody };
  });
}
