/** The names and settings that queues in code and queues declared at run time have in common. */
import { z } from "zod";
import { MAX } from "../base/limits.js";
import { tagOf } from "../base/strict-json.js";
import { SECRET_PREFIX, signingKey } from "./signing-key.js";

/** Azure allows 63 characters and gives no poison queue past 56; a namespace takes 16 of them. */
export const QueueName = z
  .string()
  .regex(
    /^(?=.{3,40}$)[a-z0-9]+(-[a-z0-9]+)*$/,
    "must be 3 to 40 lower-case letters, digits and single hyphens, with no hyphen at either end",
  )
  .refine((name) => !name.startsWith("quayside"), 'the prefix "quayside" is reserved')
  .refine((name) => !/(^|-)poison$/.test(name), 'the suffix "-poison" is reserved');

/** A topic, schedule or hook. */
export const PlainName = z
  .string()
  .regex(
    /^[A-Za-z0-9][\w.-]{0,99}$/,
    "must be 1 to 100 letters, digits, dots, hyphens and underscores, led by a letter or digit",
  );

export const EventName = z
  .string()
  .regex(/^[\w.-]{1,100}$/, "must be 1 to 100 letters, digits, dots, hyphens and underscores")
  // A URL's path cannot hold these two.
  .refine((name) => !/^\.\.?$/.test(name), "must not be only a dot or two");

/** Takes a Date of any realm. Under Jest, those that Node itself makes are from another. */
export function anyDate(schema: z.ZodDate = z.date()): z.ZodType<Date, Date> {
  return z.preprocess((date: Date) => (tagOf(date) === "Date" ? new Date(date) : date), schema);
}

export const Seconds = z.number().min(0).max(MAX.seconds);
export const LeaseSeconds = z.number().min(0.1).max(43_200);
const Concurrency = z.int().min(1).max(MAX.concurrency);
export const RateLimit = z.strictObject({ limit: z.int().min(1), perSeconds: Seconds.positive() });

const Limits = z.strictObject({ concurrency: Concurrency.optional(), rate: RateLimit.optional() });

function limitsSomething<T extends z.ZodType<z.infer<typeof Limits>>>(schema: T): T {
  return schema.refine((set) => set.concurrency ?? set.rate, "needs a concurrency, a rate or both");
}

export const SomeLimits = limitsSomething(Limits);
export const SharedLimit = limitsSomething(Limits.extend({ name: PlainName }));

export const CommonSettings = z.strictObject({
  attempts: z.int().min(1).optional(),
  interruptions: z.int().min(1).optional(),
  backoffSeconds: Seconds.optional(),
  timeoutSeconds: Seconds.positive().optional(),
  leaseSeconds: LeaseSeconds.optional(),
  retentionSeconds: Seconds.optional(),
  deadLetterQueue: QueueName.optional(),
  maxLength: z.int().min(1).max(1_000_000).optional(),
  concurrency: Concurrency.optional(),
  rate: RateLimit.optional(),
  perTenant: SomeLimits.optional(),
  sharedLimit: PlainName.optional(),
  workers: z.int().min(1).optional(),
});

export const SigningSecret = z
  .string()
  .trim()
  .max(200)
  .refine((secret) => {
    const { length } = signingKey(secret);
    return length >= 24 && length <= 64;
  }, `must be ${SECRET_PREFIX} and then the base64 of 24 to 64 bytes`);

export const Declaration = z.discriminatedUnion("kind", [
  CommonSettings.omit({ timeoutSeconds: true, workers: true }).extend({
    kind: z.literal("pull"),
    autoDeleteAfterIdleSeconds: Seconds.min(1).optional(),
    exclusive: z.boolean().optional(),
  }),
  CommonSettings.extend({
    kind: z.literal("webhook"),
    url: z.url({ protocol: /^https?$/, error: "must be an http or https URL" }).max(2048),
    secret: SigningSecret.optional(),
  }),
]);
export type Declaration = z.infer<typeof Declaration>;

/** What an operator may change in a limit while the app runs. `null` returns to its own value. */
export const LimitOverrides = z.strictObject({
  concurrency: Concurrency.nullable().optional(),
  rate: RateLimit.nullable().optional(),
});
export type LimitOverrides = z.infer<typeof LimitOverrides>;

/** The same for a queue. */
export const Overrides = LimitOverrides.extend({
  paused: z.boolean().nullable().optional(),
  /** Takes the place of the queue's whole `perTenant`. */
  perTenant: SomeLimits.nullable().optional(),
  /** For a retired queue only. With `null`, nothing is removed. */
  retentionSeconds: Seconds.nullable().optional(),
});
export type Overrides = z.infer<typeof Overrides>;

export function aFunction<T>(): z.ZodType<T> {
  return z.custom<T>((value) => typeof value === "function", "must be a function");
}

/** The app setting that lets webhook queues call private addresses. */
export const ALLOW_PRIVATE = "QUAYSIDE_ALLOW_PRIVATE_WEBHOOKS";
