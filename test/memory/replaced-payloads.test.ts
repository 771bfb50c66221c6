import { describe, expect, it } from "vitest";
import { StorageError } from "../../shared/storage/store.js";
import { inMemoryApp, reject } from "./one-queue.js";

const large = (fill) => new Uint8Array(70_000).fill(fill);
const BYTES = { "content-type": "application/octet-stream" };

/** The next update of a job lands, `meanwhile` runs, and then the update's reply is lost. */
function loseReply({ store: { table } }, meanwhile) {
  const { commit } = table;
  table.commit = async (partition, operations) => {
    const etags = await commit(partition, operations);
    if (!operations.some(({ type, key }) => type === "update" && key.startsWith("job|")))
      return etags;
    table.commit = commit;
    await meanwhile();
    throw new StorageError("The reply was lost.");
  };
}

describe.for([
  ["large", large(3)],
  ["small", new Uint8Array([3])],
])("a large payload whose reply is lost while a %s one replaces it", ([, other]) => {
  async function expectStored(app, id) {
    const { status, bytes } = await app.api.get(`/manage/queues/work/jobs/${id}/payload`);
    expect([status, bytes.length, bytes[0]]).toEqual([200, 70_000, 2]);
    expect(app.store.blobs.all()).toHaveLength(1);
  }

  it("is stored whole by a debounced send", async () => {
    const { app } = inMemoryApp();
    const send = ({ api }, bytes) =>
      api.post("/queues/work/jobs?debounceKey=doc&debounceSeconds=60", bytes, BYTES);
    const { id } = (await send(app, large(1))).body;
    loseReply(app, () => send(app.addInstance(), other));
    expect((await app.until(send(app, large(2)))).body.id).toBe(id);
    await expectStored(app, id);
  });

  it("is stored whole by an edit of a dead job", async () => {
    const { work, app } = inMemoryApp(reject);
    const { id } = await work.send(large(1));
    await app.advance(1);
    const edit = ({ api }, bytes) =>
      api.call("PUT", `/manage/queues/work/jobs/${id}/payload`, bytes, BYTES);
    loseReply(app, () => edit(app.addInstance(), other));
    expect((await app.until(edit(app, large(2)))).status).toBe(200);
    await expectStored(app, id);
  });
});
