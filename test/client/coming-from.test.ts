import { expect, it } from "vitest";
import { examplesOf, runModule } from "../memory/examples.js";
import { useServedApp } from "../support/served-app.js";

const app = useServedApp(() => ({ queues: [] }));
const [opening, ...examples] = examplesOf("coming-from.md");

it.for(["Azure Queue Storage", "NSQ", "RabbitMQ", "QBall"].map((name, i) => [name, i]))(
  "the example for %s runs",
  async ([, i]) => {
    expect(examples).toHaveLength(4);
    const source = examples[i].startsWith("import") ? examples[i] : opening + examples[i];
    const { stderr } = await runModule(source, { QUAYSIDE_URL: app.url });
    expect(stderr).toBe("");
  },
);
