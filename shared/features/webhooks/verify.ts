/** How each kind of sender signs a request, and where it names its event. */
import { Refusal } from "../../base/errors.js";
import { checkSyntaxInTurns, splitJson } from "../../base/json.js";
import { jsonPayload, type Payload } from "../../base/payload.js";
import { digest, toText } from "../../base/text.js";
import type { Hook, HookEvent, HookRequest, Scheme, VerifyHook } from "./hooks.js";
import { hmac, isAmong, standardSignature } from "./signatures.js";

/** Describes a request whose signature was good, and may unwrap its payload. */
export type Describe = (
  payload: Payload,
) => (HookEvent & { payload?: Payload }) | Promise<HookEvent & { payload?: Payload }>;

/** A request, with every secret that may have signed it. */
type Signed = Omit<HookRequest, "secret"> & Pick<Hook, "secrets">;

const TOLERANCE_SECONDS = 300;

function required({ headers }: Signed, name: string): string {
  const value = headers[name];
  if (!value) throw new Refusal("bad_signature", `The header ${name} is missing.`);
  return value;
}

function checkSignature(
  { secrets }: Signed,
  given: string[],
  sign: (secret: string) => string,
): void {
  if (secrets.some((secret) => isAmong(sign(secret), given))) return;
  throw new Refusal("bad_signature", "The signature does not match the body and the secret.");
}

function checkTimestamp(timestamp: string, now: number): void {
  if (Math.abs(now / 1000 - Number(timestamp)) <= TOLERANCE_SECONDS) return;
  const detail = `The signed timestamp is more than ${TOLERANCE_SECONDS} s from the present.`;
  throw new Refusal("bad_signature", detail);
}

/** A body that is not JSON names nothing, and is still kept. */
async function namesIn({ bytes }: Payload): Promise<{ id?: string; type?: string }> {
  const names: { id?: string; type?: string } = {};
  try {
    const text = toText(bytes);
    splitJson(text, (source, key) => {
      if (key !== "id" && key !== "type") return;
      names[key] = (source.startsWith('"') && (JSON.parse(source) as string)) || undefined;
    });
    await checkSyntaxInTurns(text);
    return names;
  } catch {
    return {};
  }
}

/** With its default content type, GitHub sends the JSON as the form field `payload`. */
function fromForm({ bytes, contentType }: Payload): Payload | undefined {
  if (!/^application\/x-www-form-urlencoded/i.test(contentType)) return undefined;
  const json = new URLSearchParams(toText(bytes)).get("payload");
  return json === null ? undefined : jsonPayload(json);
}

const SCHEMES: Record<Scheme, (request: Signed, now: number) => Describe> = {
  github(request) {
    checkSignature(
      request,
      [required(request, "x-hub-signature-256")],
      (secret) => `sha256=${hmac(secret, "", request.body).toString("hex")}`,
    );
    const { "x-github-delivery": id, "x-github-event": type } = request.headers;
    if (!id) throw new Refusal("invalid_request", "The header x-github-delivery is missing.");
    const own = Object.entries(request.headers).filter(([name]) => name.startsWith("x-github-"));
    return (payload) => ({
      id,
      type,
      headers: Object.fromEntries(own),
      payload: fromForm(payload),
    });
  },

  stripe(request, now) {
    const parts = required(request, "stripe-signature").split(/, ?/);
    const values = (name: string): string[] =>
      parts.filter((part) => part.startsWith(name)).map((part) => part.slice(name.length));
    const [timestamp = ""] = values("t=");
    // Unlike Standard Webhooks, Stripe keys the HMAC with the secret as it is written.
    checkSignature(request, values("v1="), (secret) =>
      hmac(secret, `${timestamp}.`, request.body).toString("hex"),
    );
    checkTimestamp(timestamp, now);
    return async (payload) => {
      const { id = digest(payload.bytes), type } = await namesIn(payload);
      return { id, type };
    };
  },

  standard(request, now) {
    // Svix, where the standard began, still sends the same headers under its own name.
    const prefix = "svix-id" in request.headers ? "svix" : "webhook";
    const id = required(request, `${prefix}-id`);
    const timestamp = required(request, `${prefix}-timestamp`);
    const signatures = required(request, `${prefix}-signature`).split(" ");
    checkSignature(request, signatures, (secret) =>
      standardSignature(secret, id, timestamp, request.body),
    );
    checkTimestamp(timestamp, now);
    const headers = { "webhook-id": id, "webhook-timestamp": timestamp };
    return async (payload) => ({ id, type: (await namesIn(payload)).type, headers });
  },
};

async function verifyWith(verify: VerifyHook, { secrets, ...request }: Signed): Promise<Describe> {
  let failure = "refused the request";
  for (const secret of secrets) {
    let verdict;
    try {
      verdict = await verify({ ...request, secret });
    } catch {
      // Most senders' libraries refuse by throwing, and some quote the expected signature.
      failure = "threw an error";
    }
    if (verdict === true) return () => ({});
    if (verdict && typeof verdict === "object" && !(verdict instanceof Error)) {
      const { id, type, headers } = verdict;
      return () => ({ id, type, headers });
    }
  }
  throw new Refusal("bad_signature", `The hook's verify function ${failure}.`);
}

/** Throws a `Refusal` unless the hook's sender signed these bytes with one of its secrets. */
export async function verifyRequest(
  { verify, secrets }: Hook,
  headers: Record<string, string>,
  body: Uint8Array,
  now: number,
): Promise<Describe> {
  const request = { body, headers, secrets };
  return typeof verify === "function" ? verifyWith(verify, request) : SCHEMES[verify](request, now);
}
