// Reading a call's arguments from the raw request that carries it.
import { Refused } from "./broker.js";

const STRING_OR_NAME = /"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?/g;

export interface RawRequest {
  method: string;
  inPath: [string, string][];
  query: URLSearchParams;
  body: Uint8Array;
}

export interface Places {
  /** The only query parameters that a request may have. */
  query?: string[];
  /** The parameters of the path or the query that are integers. All others are strings. */
  integers?: string[];
}

/** Also returns the body alone. */
export function readArguments({ method, inPath, query, body }: RawRequest, places: Places): { all: object; body?: object } {
  const { query: queryNames = [], integers = [] } = places;
  const parsed = body.length > 0 ? parseExact(body) : undefined;
  const members = new Map(Object.entries(parsed ?? {}));
  if (parsed && ["GET", "HEAD", "OPTIONS", "TRACE"].includes(method)) throw misplaced();
  // A handler must not be able to miss an argument, or to read one that was not checked.
  if ([...query.keys()].some((name) => !queryNames.includes(name) || query.getAll(name).length > 1)) throw misplaced();
  if (queryNames.some((name) => members.has(name) && !query.has(name))) throw misplaced();
  for (const [name, text] of [...query, ...inPath]) {
    const read = integers.includes(name) && Number.isSafeInteger(Number(text)) ? Number(text) : text;
    const value: unknown = members.has(name) ? members.get(name) : read;
    if (text !== (typeof value === "string" ? value : JSON.stringify(value))) throw misplaced();
    members.set(name, value);
  }
  return { all: Object.fromEntries(members), body: parsed };
}

/** Refuses what two parsers could read differently: a repeated member, or a number that would be rounded. */
function parseExact(body: Uint8Array): object {
  // The reviver also sees the whole value, as the member of a holder.
  let kept = -1;
  function check(this: unknown, _: string, value: unknown, context?: { source?: string }) {
    if (!Array.isArray(this)) kept += 1;
    if (typeof value === "number" && digits(context?.source ?? "") !== digits(String(value))) throw misplaced();
    return value;
  }
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(body);
    const value: unknown = JSON.parse(text, check);
    let written = 0;
    for (const [, colon] of text.matchAll(STRING_OR_NAME)) if (colon) written += 1;
    if (written === kept && typeof value === "object" && value && !Array.isArray(value)) return value;
  } catch {
    // It is refused below.
  }
  throw misplaced();
}

/** A number's significant digits. */
function digits(number: string): string {
  const all = number.replace(/e.*|[-.]/gi, "");
  const [first, last] = [all.search(/[^0]/), [...all].findLastIndex((digit) => digit !== "0")];
  return all.slice(first, last + 1);
}

function misplaced(): Refused {
  return new Refused("wrong_action", "the request's arguments cannot be read, or are not in their places", 403);
}
