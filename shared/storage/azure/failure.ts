import { StorageError, ThrottledError } from "../store.js";
import type { Endpoint, Service } from "./connection.js";

/** What a failed request says of itself. Without a status, no answer came. */
export interface Failure {
  status: number | undefined;
  code: string | undefined;
}

interface SdkError {
  name?: string;
  code?: unknown;
  statusCode?: number;
  details?: { errorCode?: string; odataError?: { code?: string } };
}

/** The SDKs put the service's error code in a different place for each kind of call. */
export function failureOf(error: unknown): Failure {
  const { code, statusCode, details } = (error ?? {}) as SdkError;
  const own = typeof code === "string" ? code : undefined;
  return { status: statusCode, code: details?.errorCode ?? details?.odataError?.code ?? own };
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return codes.includes(failureOf(error).code ?? "");
}

/** For `catch`: turns a failure with one of these codes into `undefined`. */
export function ignoring(...codes: string[]): (error: unknown) => undefined {
  return (error) => {
    if (hasCode(error, ...codes)) return undefined;
    throw error;
  };
}

/** Whether the service turned the request away unapplied. A bare 503 may come from a gateway. */
export function isTurnedAway(error: unknown): boolean {
  const { status, code } = failureOf(error);
  return status === 429 || (status === 503 && code === "ServerBusy");
}

/** Azure also throttles by timing a request out, which may have taken effect all the same. */
export const isThrottled = (error: unknown): boolean =>
  isTurnedAway(error) || hasCode(error, "OperationTimedOut");

/** Whether the same request may well succeed in a moment. */
export function isTransient(error: unknown): boolean {
  if (error instanceof StorageError) return false;
  const { status } = failureOf(error);
  return status === undefined || status < 300 || [408, 429, 500, 502, 503, 504].includes(status);
}

const ROLES: Record<Service, string> = {
  table: "Storage Table Data Contributor",
  queue: "Storage Queue Data Contributor",
  blob: "Storage Blob Data Contributor",
};

/** The SDK's error holds the signed request, so neither it nor its message is passed on. */
export function toStorageError(error: unknown, endpoint: Endpoint): StorageError {
  if (error instanceof StorageError) return error;
  const failure = failureOf(error);
  const { status, code = (error as SdkError | undefined)?.name } = failure;
  const what =
    status === undefined || status < 300
      ? `gave no complete answer (${code})`
      : `answered ${status}${failure.code ? ` (${failure.code})` : ""}`;
  const Kind = isTurnedAway(error) ? ThrottledError : StorageError;
  return new Kind(`${describe(endpoint)} ${what}.${advice(failure, endpoint)}`);
}

export const describe = ({ service, setting }: Endpoint): string =>
  `The ${service} service of ${setting}`;

function advice({ status, code }: Failure, { service, access, url }: Endpoint): string {
  if (code === "ECONNREFUSED") return ` Nothing listens at ${new URL(url).host}.`;
  if (code === "ENOTFOUND") return ` The name ${new URL(url).hostname} does not resolve.`;
  if (code === "KeyBasedAuthenticationNotPermitted") {
    return " The account has shared keys turned off, so connect with an identity.";
  }
  if (status !== 401 && status !== 403) return "";
  const check = {
    key: "Check the account's name and key, and this machine's clock.",
    sas: `Check that the signature has not expired and allows every ${service} operation.`,
    identity: `The app's identity needs the role ${ROLES[service]} on the account.`,
  }[access.type];
  const firewall =
    code === "AuthorizationFailure" ? " The account's firewall may also refuse." : "";
  return ` ${check}${firewall}`;
}
