/** The forms that change a queue's limits, and the limit that it shares. */
import type { VNode } from "preact";
import type { Limits, LimitStatus, QueueStatus } from "../../../shared/model/api.js";
import type { LimitOverrides } from "../../../shared/model/settings.js";
import { limitsOf, number, per, queueLimitsOf } from "../../format.js";
import { Field, Form, type Submit } from "../../parts/form.js";
import { useEdit } from "./edit.js";

const sentence = (limits: string[]): string => limits.join(" and ") || "none";

export function QueueLimitsForm({ queue }: { queue: QueueStatus }): VNode {
  const { shown, begin, doing, save } = useEdit("queues", queue, "limits", (now) =>
    sentence(queueLimitsOf(now)),
  );
  const own = shown.ownLimits;
  const submit: Submit = (field) => {
    const overrides = changes(shown, typed(field, "queue", shown, own));
    const perTenant = typed(field, "tenant", shown.perTenant, own.perTenant);
    if (Object.keys(changes(shown.perTenant, perTenant)).length === 0) return save(overrides);
    // The app takes `perTenant` only as a whole, so an empty field beside a full one is filled in.
    const { concurrency = own.perTenant?.concurrency, rate = own.perTenant?.rate } = perTenant;
    return save({
      ...overrides,
      perTenant: perTenant.concurrency || perTenant.rate ? { concurrency, rate } : null,
    });
  };
  return (
    <Form verb="Save limits" doing={doing} submit={submit} onInput={begin}>
      <LimitFields
        legend="The whole queue"
        scope="queue"
        limits={shown}
        own={own}
        counted={shown.batch ? "Calls" : "Jobs"}
      />
      {!shown.batch && (
        <LimitFields
          legend="Each tenant"
          scope="tenant"
          limits={shown.perTenant}
          own={own.perTenant}
        />
      )}
      <p class="muted">Limits hold across all instances and outlast a deployment.</p>
    </Form>
  );
}

export function SharedLimitForm({ limit }: { limit: LimitStatus }): VNode {
  const { shown, begin, doing, save } = useEdit("limits", limit, "shared limit", (now) =>
    sentence(limitsOf(now)),
  );
  const submit: Submit = (field) =>
    save(changes(shown, typed(field, "shared", shown, shown.ownLimits)));
  return (
    <Form verb="Save shared limit" doing={doing} submit={submit} onInput={begin}>
      <LimitFields
        legend={`All queues that share ${limit.name}`}
        scope="shared"
        limits={shown}
        own={shown.ownLimits}
      />
    </Form>
  );
}

/** What an empty period stands for. */
const periodOf = (own: Limits | undefined): number => own?.rate?.perSeconds ?? 1;

/** The limits in the `LimitFields` of one scope, which began with those `shown`. */
function typed(
  field: (name: string) => string,
  scope: string,
  shown: Limits | undefined,
  own: Limits | undefined,
): Limits {
  const [concurrency, limit, perSeconds] = ["concurrency", "limit", "perSeconds"]
    .map((name) => field(`${scope}.${name}`))
    .map((text) => (text === "" ? undefined : Number(text)));
  // Emptying the number of a rate removes that rate, whatever is left of its period.
  if (!limit && perSeconds !== undefined && !shown?.rate)
    throw new Error("A period alone limits nothing. Give the number started in it too.");
  return {
    concurrency,
    rate: limit ? { limit, perSeconds: perSeconds ?? periodOf(own) } : undefined,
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
  /** Those in the code or declaration, to which an empty field returns. */
  own: Limits | undefined;
  /** The limits of a batch handler count its calls. */
  counted?: "Jobs" | "Calls";
}

function LimitFields({
  legend,
  scope,
  limits = {},
  own = {},
  counted = "Jobs",
}: LimitFieldsProps): VNode {
  const whole = { type: "number", min: 1 } as const;
  return (
    <fieldset>
      <legend>{legend}</legend>
      <Field label={`${counted} at a time`}>
        {(control) => (
          <input
            {...control}
            {...whole}
            name={`${scope}.concurrency`}
            defaultValue={limits.concurrency}
            placeholder={own.concurrency ? number(own.concurrency) : "No limit"}
          />
        )}
      </Field>
      <div class="fields">
        <Field label={`Rate: ${counted.toLowerCase()} started`}>
          {(control) => (
            <input
              {...control}
              {...whole}
              name={`${scope}.limit`}
              defaultValue={limits.rate?.limit}
              placeholder={
                own.rate ? `${number(own.rate.limit)} ${per(own.rate.perSeconds)}` : "No limit"
              }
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
              defaultValue={limits.rate?.perSeconds}
              placeholder={String(periodOf(own))}
            />
          )}
        </Field>
      </div>
      <small>
        An empty field returns to the definition, which sets{" "}
        {limitsOf(own).join(" and ") || "no limit"}.
      </small>
    </fieldset>
  );
}
