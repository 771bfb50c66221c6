import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { hasCode, requestWith, setKey } from "../api.js";
import { Heading } from "../parts/basics.js";
import { Field, Form } from "../parts/form.js";

async function tryKey(key: string): Promise<void> {
  // The cheapest of the operator's routes.
  await requestWith(key, { method: "GET", path: ["schedules"] }).catch((cause: unknown) => {
    if (!hasCode(cause, "unauthorized")) throw cause;
    throw new Error("The app refused this key. Producers' and consumers' keys do not work here.", {
      cause,
    });
  });
  setKey(key);
}

export function SignIn(): VNode {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => input.current?.focus(), []);
  return (
    <div class="card sign-in">
      <Heading title="Enter the operator's key" />
      <p class="muted">
        In the Azure portal, open the Function App, then the function whose name ends in{" "}
        <code>_operators</code>, then Function Keys. Locally, <code>quayside dev --auth</code>{" "}
        prints it.
      </p>
      <Form
        verb="Open dashboard"
        doing="Checking the key"
        submit={(field) => tryKey(field("key").trim())}
      >
        <Field label="Operator's key" hint="Kept in this tab only, and sent only to this app.">
          {(control) => (
            <input
              {...control}
              ref={input}
              name="key"
              type="password"
              autocomplete="off"
              required
            />
          )}
        </Field>
      </Form>
    </div>
  );
}
