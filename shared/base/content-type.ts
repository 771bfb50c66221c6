/** What a content type says about a payload, for the server, the client and the dashboard alike. */

export function isJsonType(contentType: string): boolean {
  return /^\s*(application\/json|text\/json|[^;]*\+json)\s*(;|$)/i.test(contentType);
}

/** Whether payloads of this type are read as text or JSON, rather than kept as bytes. */
export function isTextType(contentType: string): boolean {
  const text = /^\s*(text\/|application\/x-www-form-urlencoded\s*(;|$))/i;
  return isJsonType(contentType) || text.test(contentType);
}

export function charsetOf(contentType: string): string {
  return /;\s*charset="?([^\s";]+)/i.exec(contentType)?.[1] ?? "utf-8";
}
