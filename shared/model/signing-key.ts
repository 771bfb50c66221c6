import { Base64 } from "js-base64";

export const SECRET_PREFIX = "whsec_";

/** The key in a Standard Webhooks secret: its decoded bytes. Empty if it is not base64. */
export function signingKey(secret: string): Uint8Array {
  const encoded = secret.startsWith(SECRET_PREFIX) ? secret.slice(SECRET_PREFIX.length) : secret;
  const valid = /^([A-Za-z\d+/]{4})*([A-Za-z\d+/]{2}(==)?|[A-Za-z\d+/]{3}=?)?$/.test(encoded);
  return valid ? Base64.toUint8Array(encoded) : new Uint8Array();
}
