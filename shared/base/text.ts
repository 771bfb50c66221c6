import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex } from "@noble/hashes/utils.js";
import { Base64 } from "js-base64";

const encoder = new TextEncoder();
const decoder = new TextDecoder();

/** Node's own encoders and hashes take a fraction of the time. A browser has neither. */
const Bytes = globalThis.process?.getBuiltinModule?.("node:buffer").Buffer;
const nodeCrypto = globalThis.process?.getBuiltinModule?.("node:crypto");

const plain = (bytes: Uint8Array): Uint8Array =>
  new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length);

/** Short texts share one `buffer`, so copy the bytes before users' code gets them. */
export function toBytes(text: string): Uint8Array {
  return Bytes ? plain(Bytes.from(text)) : encoder.encode(text);
}

export function toText(bytes: Uint8Array): string {
  return decoder.decode(bytes);
}

export function utf8Length(text: string): number {
  return Bytes ? Bytes.byteLength(text) : encoder.encode(text).length;
}

/** The size of a value's JSON. */
export function jsonBytes(value: unknown): number {
  return utf8Length(JSON.stringify(value));
}

export function toBase64(bytes: Uint8Array): string {
  if (!Bytes) return Base64.fromUint8Array(bytes);
  return Bytes.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("base64");
}

/** As with `toBytes`, the bytes may share their `buffer`. */
export function fromBase64(text: string): Uint8Array {
  return Bytes ? plain(Bytes.from(text, "base64")) : Base64.toUint8Array(text);
}

/** The first 128 bits of the SHA-256, in hex. */
export function digest(value: string | Uint8Array): string {
  if (nodeCrypto) return nodeCrypto.hash("sha256", value).slice(0, 32);
  return bytesToHex(sha256(typeof value === "string" ? toBytes(value) : value)).slice(0, 32);
}

export function clip(text: string, characters: number): string {
  return text.length > characters ? `${text.slice(0, characters - 1)}…` : text;
}

/** Users' text for a message or a log line: short, in quotes, and free of control characters. */
export function quote(text: string, characters = 80): string {
  return JSON.stringify(clip(text, characters)).replace(/[\p{Cc}\p{Zl}\p{Zp}]/gu, " ");
}

export function isoTime(ms: number): string;
export function isoTime(ms: number | undefined): string | undefined;
export function isoTime(ms: number | undefined): string | undefined {
  return ms === undefined ? undefined : new Date(ms).toISOString();
}
