import { describe, expect, test } from "vitest";
import { fixture } from "../../support/host.js";
import { useRig } from "./rig.js";

const rig = useRig({ app: fixture("invocation-hooks") });
const submit = (hook: string, query = "") =>
  rig.api.post(`/queues/echo/jobs${query}`, "café", { "x-hook": hook, prefer: "wait=60" });

describe.concurrent("an app's invocation hooks", () => {
  test("read the whole request and the reply", async () => {
    const { reply, ...seen } = (await submit("read", "?key=k1")).body;
    expect(seen).toEqual({
      isRequest: true,
      keys: ["query", "params"],
      method: "POST",
      rest: "echo/jobs",
      key: "k1",
      text: "café",
    });
    expect(JSON.parse(reply)).toMatchObject({ key: "k1", state: "done", result: "café" });
  });

  test("change the request and the reply in place", async () => {
    const { body, headers } = await submit("setHeader");
    expect(body).toMatchObject({ key: "from-the-hook", result: "café" });
    expect([headers.get("x-hook"), headers.get("set-cookie")]).toEqual(["yes", "seen=yes; Path=/"]);
  });

  test("replace the request", async () => {
    const { id } = (await submit("replace")).body;
    expect((await rig.api.ended("echo", id)).result).toBe("replaced");
  });

  test("find that a reply is the same whether or not the library converts it", async () => {
    const refusal = async (hook: string) => {
      const { status, headers, text } = await submit(hook, "?caf%C3%A9=1");
      return { status, text, headers: [...headers].filter(([name]) => name !== "date") };
    };
    const reply = await refusal("none");
    expect(reply.text).toContain("café");
    expect(reply).toEqual(await refusal("converted"));
  });

  test.for([
    ["text", 403, "text/plain;charset=UTF-8", "no"],
    ["json", 200, "application/json", '{"changed":true}'],
    ["response", 200, "text/x-own", "own"],
    ["empty", 204, "application/json", ""],
  ] as const)("replace the reply: %s", async ([hook, ...expected], { expect }) => {
    const { status, headers, text } = await submit(hook);
    expect([status, headers.get("content-type"), text]).toEqual(expected);
  });
});
