/** The forms that change a queue's limits, and the limit that it shares. */
import type { ComponentChildren, VNode } from "preact";
import type { Limits, LimitStatus, QueueStatus } from "../../../shared/model/api.js";
import type { LimitOverrides } from "../../../shared/model/settings.js";
import { limitsOf, queueLimitsOf } from "../../format.js";
import { Field, Form, type Submit } from "../../parts/form.js";
import { useEdit } from "./edit.js";

const sentence = (limits: string[]): string => limits.join(" and ") || "none";

export function QueueLimitsForm({ queue }: { queue: QueueStatus }): VNode {
  const { shown, begin, save } = useEdit("queues", queue, "limits", (now) =>
    sentence(queueLimitsOf(now)),
  );
  const submit: Submit = (field) => {
    const overrides = changes(shown, typed(field, "queue"));
    const perTenant = typed(field, "tenant");
    if (Object.keys(changes(shown.perTenant, perTenant)).length === 0) return save(overrides);
    // The app takes `perTenant` only as a whole.
    return save({
      ...overrides,
      perTenant: perTenant.concurrency || perTenant.rate ? perTenant : null,
    });
  };
  return (
    <Form verb="Save limits" submit={submit} onInput={begin}>
      <LimitFields legend="The whole queue" scope="queue" limits={shown}>
        Empty a field to return to the queue's own value.
      </LimitFields>
      <LimitFields legend="Each tenant" scope="tenant" limits={shown.perTenant}>
        These two limits are saved together. Empty both to return to the queue's own values.
      </LimitFields>
      <p class="muted">Limits hold across all instances and outlast a deployment.</p>
    </Form>
  );
}

export function SharedLimitForm({ limit }: { limit: LimitStatus }): VNode {
  const { shown, begin, save } = useEdit("limits", limit, "shared limit", (now) =>
    sentence(limitsOf(now)),
  );
  const submit: Submit = (field) => save(changes(shown, typed(field, "shared")));
  return (
    <Form verb="Save shared limit" submit={submit} onInput={begin}>
      <LimitFields legend={`All queues that share ${limit.name}`} scope="shared" limits={shown}>
        Empty a field to return to the value in the code.
      </LimitFields>
    </Form>
  );
}

/** The limits in the `LimitFields` of one scope. */
function typed(field: (name: string) => string, scope: string): Limits {
  const value = (name: string): number => Number(field(`${scope}.${name}`));
  const limit = value("limit");
  return {
    concurrency: value("concurrency") || undefined,
    rate: limit ? { limit, perSeconds: value("perSeconds") } : undefined,
  };
}

/** An override outlasts deployments, so a limit that was left alone must not become one. */
function changes(before: Limits | undefined, { concurrency, rate }: Limits): LimitOverrides {
  const sameRate =
    rate?.limit === before?.rate?.limit && rate?.perSeconds === before?.rate?.perSeconds;
  return {
    ...(concurrency !== before?.concurrency && { concurrency: concurrency ?? null }),
    ...(!sameRate && { rate: rate ?? null }),
  };
}

interface LimitFieldsProps {
  legend: string;
  /** Leads the names of the inputs, so that one form can hold several sets. */
  scope: string;
  limits: Limits | undefined;
  children: ComponentChildren;
}

function LimitFields({ legend, scope, limits = {}, children }: LimitFieldsProps): VNode {
  const whole = { type: "number", min: 1, placeholder: "No limit" } as const;
  return (
    <fieldset>
      <legend>{legend}</legend>
      <Field label="Jobs at a time">
        {(control) => (
          <input
            {...control}
            {...whole}
            name={`${scope}.concurrency`}
            defaultValue={limits.concurrency}
          />
        )}
      </Field>
      <div class="fields">
        <Field label="Rate: jobs started">
          {(control) => (
            <input
              {...control}
              {...whole}
              name={`${scope}.limit`}
              defaultValue={limits.rate?.limit}
            />
          )}
        </Field>
        <Field label="Rate: period in seconds">
          {(control) => (
            <input
              {...control}
              type="number"
              step="any"
              min={0}
              name={`${scope}.perSeconds`}
              defaultValue={limits.rate?.perSeconds ?? 1}
              required
            />
          )}
        </Field>
      </div>
      <small>{children}</small>
    </fieldset>
  );
}
