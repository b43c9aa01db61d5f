// Requests to a broker, and its refusals.
import { readFileSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import { Agent, request } from "node:https";
import { json } from "node:stream/consumers";

/** Above the 30 seconds for which a broker may hold a request. */
const TIMEOUT_MS = 45_000;

/** `code` is stable. `status` is the HTTP status that the broker gave, or that a service should give. */
export class Refused extends Error {
  override name = "Refused";

  constructor(
    readonly code: string,
    message: string,
    readonly status: number,
  ) {
    super(message);
  }

  get isTemporary(): boolean {
    return this.status >= 500;
  }
}

export interface RequestOptions {
  token?: string;
  json?: unknown;
  form?: Record<string, string>;
  headers?: Record<string, string>;
  /** How long the broker may be silent. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** A broker's address. Make one, and share it: it keeps the connections. */
export class Broker {
  readonly #url: URL;
  readonly #agent: Agent;

  /** `ca` is the path of the broker's `ca.pem`. Without it, the system's roots are trusted. */
  constructor(url: string, ca?: string) {
    if (!url.startsWith("https://")) throw new TypeError("a broker's address starts with https://");
    this.#url = new URL(url);
    this.#agent = new Agent({ ca: ca && readFileSync(ca), keepAlive: true, timeout: 5000 });
  }

  /** From `SURETY_URL` and `SURETY_CA`. */
  static fromEnvironment(): Broker {
    return new Broker(process.env.SURETY_URL ?? "", process.env.SURETY_CA);
  }

  /** The JSON of any route. */
  async request<T>(method: string, route: string, options: RequestOptions = {}): Promise<T> {
    const reply = await this.open(method, route, options);
    return (await json(reply).catch(unreachable)) as T;
  }

  /** A successful reply whose body has not been read yet. */
  async open(method: string, route: string, options: RequestOptions): Promise<IncomingMessage> {
    const token = options.token?.trim();
    if (token !== undefined && !/^[!-~]+$/.test(token)) {
      throw new Refused("invalid_token", "the token is empty, or holds a character that none has", 401);
    }
    const headers = {
      ...options.headers,
      ...(token && { authorization: `Bearer ${token}` }),
      "content-type": options.form ? "application/x-www-form-urlencoded" : "application/json",
    };
    const body = options.form ? String(new URLSearchParams(options.form)) : JSON.stringify(options.json);
    const settings = { method, path: route, headers, agent: this.#agent, signal: options.signal };
    const reply = await new Promise<IncomingMessage>((resolve, reject) => {
      const sending = request(this.#url, settings, resolve).on("error", reject);
      sending.setTimeout(options.timeoutMs ?? TIMEOUT_MS, () => sending.destroy(new Error("it timed out")));
      sending.end(body);
    }).catch(unreachable);
    const status = reply.statusCode ?? 0;
    if (status === 200) return reply;
    const answer = (await json(reply).catch(() => null)) as { error?: { code?: string; message: string } } | null;
    if (answer?.error?.code) throw new Refused(answer.error.code, answer.error.message, status);
    throw new Refused("unavailable", `something other than a broker answered ${status}`, 503);
  }
}

export function unreachable(error: unknown): never {
  const why = error instanceof Error ? error.message : error;
  throw new Refused("unavailable", `the broker cannot be reached: ${why}`, 503);
}
