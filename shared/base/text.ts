import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex } from "@noble/hashes/utils.js";
import { atOnce, SLICE_BYTES, type Sliced } from "./slices.js";

const encoder = new TextEncoder();
const decoder = new TextDecoder();

export function toBytes(text: string): Uint8Array {
  return encoder.encode(text);
}

export function toText(bytes: Uint8Array): string {
  return decoder.decode(bytes);
}

/** The first 128 bits of the SHA-256, in hex. */
export function digest(value: string | Uint8Array): string {
  return atOnce(digesting(typeof value === "string" ? toBytes(value) : value));
}

export function* digesting(bytes: Uint8Array): Sliced<string> {
  const hash = sha256.create();
  for (let at = 0; at < bytes.length; at += SLICE_BYTES) {
    if (at > 0) yield;
    hash.update(bytes.subarray(at, at + SLICE_BYTES));
  }
  return bytesToHex(hash.digest().subarray(0, 16));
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
