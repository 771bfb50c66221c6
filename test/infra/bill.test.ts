import { expect, test } from "vitest";
import { alertsBill, billOf, totalOf, WORKLOADS } from "../benchmark/bill.js";
import { alertNames, read } from "./bicep.js";

test("a hobby app's default deployment costs under $4 a month, even with its alerts open", () => {
  const defaultOf = (name) =>
    Number(new RegExp(`^param ${name} int = (\\d+)`, "m").exec(read("infra/main.bicep"))![1]);
  // The computation counts on these.
  const rules = read("infra/alerts.bicep").match(/\bfor \w+ in|evaluationFrequency.*/g);
  expect(rules).toEqual(["evaluationFrequency: 'PT5M'"]);
  expect(JSON.parse(read("host.json")).extensions.queues.maxPollingInterval).toBe("00:00:02");
  expect(defaultOf("warmInstances")).toBe(0);

  const hobby = WORKLOADS["100 lone jobs a day"];
  // It has one queue, which a whole month's jobs cannot fill to the threshold of one alert.
  expect(hobby.jobs).toBeLessThan(defaultOf("alertBacklogJobs"));
  const open = alertNames().filter((name) => name !== "backlog-depth").length;
  const app = totalOf(billOf("Quayside", hobby, defaultOf("instanceMemoryMB") / 1024));
  expect(app + alertsBill(open)).toBeLessThan(4);
  for (const total of [app + alertsBill(0), app + alertsBill(open)])
    expect(read("docs/deployment.md")).toContain(`$${total.toFixed(2)}`);
});
