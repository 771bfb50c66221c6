/**
 * Finds where the tokens of a JSON text lie, and knows no grammar. Exact text, big integers and the
 * limits need this, since `JSON.parse` gives no source text on Node 20 and cannot stop early. The
 * scanner of `jsonc-parser` would do, but takes a gigabyte for 32 MiB of spaces.
 */

const [SPACE, QUOTE, COMMA, BACKSLASH] = [32, 34, 44, 92];

/** Marks the characters that end a number or a word, by their codes. */
const ENDS_WORD = Uint8Array.from({ length: 128 }, (_, code) =>
  Number(code <= SPACE || '{}[]:,"'.includes(String.fromCharCode(code))),
);

/** An integer that may be past 2^53. In the place of a key it is a fault, and must stay one. */
const LONG_INTEGER = /-?[1-9]\d{15,}(?![\d.eE]|\s*:)/y;

export class JsonTokens {
  /** Where the latest token lies. */
  start = 0;
  end = 0;
  /** Where each integer past 2^53 so far starts and ends, in one flat list. */
  readonly bigIntegers: number[] = [];

  constructor(readonly text: string) {}

  get source(): string {
    return this.text.slice(this.start, this.end);
  }

  /** Moves to the next token other than a comma. Gives its first character, or "" at the end. */
  next(): string {
    const { text } = this;
    const { length } = text;
    let at = this.end;
    let code = 0;
    while (at < length && ((code = text.charCodeAt(at)) <= SPACE || code === COMMA)) at++;
    if (at >= length) return "";
    const start = (this.start = at++);
    if (code === QUOTE) {
      while (at < length && (code = text.charCodeAt(at++)) !== QUOTE) if (code === BACKSLASH) at++;
    } else if (!ENDS_WORD[code]) {
      while (at < length && !ENDS_WORD[text.charCodeAt(at)]) at++;
      if (at - start > 15) this.#noteIfBig();
    }
    this.end = at;
    return text[start] as string;
  }

  /** Reads the tokens that are left. */
  finish(): void {
    while (this.next());
  }

  #noteIfBig(): void {
    LONG_INTEGER.lastIndex = this.start;
    const [digits] = LONG_INTEGER.exec(this.text) ?? [];
    if (digits && !Number.isSafeInteger(Number(digits))) {
      this.bigIntegers.push(this.start, LONG_INTEGER.lastIndex);
    }
  }
}
