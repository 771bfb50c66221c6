/** Which addresses a webhook queue may call, and how much of one may be shown. */
import ipaddr from "ipaddr.js";
import { Refusal } from "../../base/errors.js";
import { ALLOW_PRIVATE } from "../../model/settings.js";

/** Azure's own platform endpoint, which lies in a public range but is local to every machine. */
export const AZURE_PLATFORM_ADDRESS = "168.63.129.16";

const PUBLIC_IPV6 = ipaddr.parseCIDR("2000::/3");

export const PRIVATE_ADDRESS =
  "is a private, loopback or link-local address. " +
  `To allow those, set the app setting ${ALLOW_PRIVATE} to true.`;

/** Judges only what the URL itself says. A name is judged by its addresses when connecting. */
export function isPrivateHost({ hostname }: URL): boolean {
  const host = hostname.replace(/^\[|[\].]$/g, "");
  if (!ipaddr.isValid(host)) return /(^|\.)localhost$/.test(host);
  const address = ipaddr.parse(host);
  if (address.kind() === "ipv6" && !address.match(PUBLIC_IPV6)) return true;
  return address.range() !== "unicast" || host === AZURE_PLATFORM_ADDRESS;
}

export function checkAddress(url: URL, allowPrivate: boolean): void {
  if (!allowPrivate && isPrivateHost(url)) {
    throw new Refusal("invalid_request", `url: ${url.hostname} ${PRIVATE_ADDRESS}`);
  }
  try {
    decodeURIComponent(`${url.username}:${url.password}`);
  } catch {
    throw new Refusal("invalid_request", "url: write a % in a user name or password as %25.");
  }
}

export const MASK = "***";

/** Chat services put their token in the path. Words, however long, are lower-case letters. */
function isToken(segment: string): boolean {
  return segment.length >= 16 && /[\dA-Z]/.test(segment);
}

/** The URL without its credentials, the values in its query, or tokens in its path. */
export function maskUrl(url: URL): { shown: string; hidden: string[] } {
  const hidden = [url.username, url.password];
  const hide = (text: string): string => (hidden.push(text), MASK);
  const path = url.pathname.replace(/[^/]+/g, (part) => (isToken(part) ? hide(part) : part));
  const query = url.search.replace(
    /(?<=^\?|&)([^&=]*=(?=[^&=]))?([^&]+)/g,
    (_pair, name: string | undefined, value: string) => (name ?? "") + hide(value),
  );
  const user = url.username || url.password ? `${MASK}@` : "";
  return {
    shown: `${url.protocol}//${user}${url.host}${path}${query}`,
    hidden: hidden.filter(Boolean),
  };
}
