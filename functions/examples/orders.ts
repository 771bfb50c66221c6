import { z } from "zod";
import { defineQueue, PermanentError } from "../index.js";
import { container } from "./containers.js";

const Order = z.object({
  id: z.string().min(1),
  items: z
    .array(z.object({ sku: z.string().min(1), quantity: z.int().min(1), cents: z.int().min(0) }))
    .min(1),
  /** Test cards. `flaky` fails once, `outage` fails until redriven, and `declined` for good. */
  card: z.enum(["good", "flaky", "outage", "declined"]).default("good"),
});

const ATTEMPTS = 3;
const ledger = container("orders");

/** Writes an entry under the job's idempotency key, so a repeat makes no second entry. */
async function record(key: string, kind: string, entry: object): Promise<string> {
  const name = `${key}/${kind}.json`;
  await ledger.put(name, Buffer.from(JSON.stringify(entry)));
  return name;
}

export const shipments = defineQueue({
  name: "shipments",
  schema: z.object({ order: z.string() }),
  example: { order: "A-1001" },
  timeoutSeconds: 10,
  handler: ({ data, idempotencyKey }) => record(idempotencyKey, "shipment", data),
});

/** An order of this many cents or more ships only once someone has approved it. */
const LARGE_CENTS = 100_000;
const Approval = z.object({ by: z.string().min(1) });

/** Reserves, charges and ships an order, and keeps a ledger in the container `orders`. */
export const orders = defineQueue({
  name: "orders",
  schema: Order,
  example: { id: "A-1001", items: [{ sku: "rope", quantity: 2, cents: 1250 }], card: "flaky" },
  timeoutSeconds: 10,
  attempts: ATTEMPTS,
  backoffSeconds: 1,
  async handler({ data: order, attempt, idempotencyKey, step, waitForEvent, run }) {
    // A retry skips the steps that have succeeded, so the stock is reserved once.
    const reservation = await step("reserve", () =>
      record(idempotencyKey, "reservation", order.items),
    );

    const cents = order.items.reduce((sum, item) => sum + item.quantity * item.cents, 0);
    const charge = await step("charge", () => {
      if (order.card === "declined") throw new PermanentError("The card was declined.");
      const failures = { good: 0, flaky: 1, outage: ATTEMPTS }[order.card];
      if (attempt <= failures) throw new Error("The payment provider did not answer.");
      return record(idempotencyKey, "charge", { order: order.id, cents });
    });

    if (cents >= LARGE_CENTS) {
      // The job holds no worker while it waits, for three days at most.
      const approval = await waitForEvent("approval", {
        timeoutSeconds: 259_200,
        schema: Approval,
      });
      if (!approval) {
        const refund = await step("refund", () =>
          record(idempotencyKey, "refund", { order: order.id, cents }),
        );
        return { cents, reservation, charge, refund };
      }
    }

    const shipment = await run("ship", shipments, { order: order.id });
    return { cents, reservation, charge, shipment };
  },
});
