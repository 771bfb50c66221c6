import { createHmac, timingSafeEqual } from "node:crypto";
import { signingKey } from "../../model/signing-key.js";

export function hmac(key: string | Uint8Array, prefix: string, body: Uint8Array): Buffer {
  return createHmac("sha256", key).update(prefix).update(body).digest();
}

/** One entry of a `webhook-signature` header. */
export function standardSignature(
  secret: string,
  id: string,
  timestamp: string,
  body: Uint8Array,
): string {
  return `v1,${hmac(signingKey(secret), `${id}.${timestamp}.`, body).toString("base64")}`;
}

/** Takes the same time wherever a candidate differs. */
export function isAmong(expected: string, candidates: string[]): boolean {
  const wanted = Buffer.from(expected);
  return candidates
    .map((candidate) => Buffer.from(candidate))
    .some((given) => given.length === wanted.length && timingSafeEqual(given, wanted));
}
