// Following the revocation feed. It also tells the broker's time, so a service's own clock does not matter.
import { setTimeout as sleep } from "node:timers/promises";
import { type Broker, Refused } from "./broker.js";

/** Twice as long as any token lasts. */
const MATTERS_FOR_MS = 120_000;
const FULL_PAGE = 1000;
const LONGEST_POLL_MS = 20_000;
const RETRY_PAUSE_MS = 250;

interface Page {
  events: { id: string; scope: string; target: string; at: string; lifted: string | null }[];
  next: number;
  now: string;
}

export class Feed {
  readonly #broker: Broker;
  readonly #key: string;
  readonly #maxStalenessMs: number;
  readonly #revocations = new Map<string, { target: string; at: number; lifted: number; heard: number }>();
  readonly #closing = new AbortController();
  #cursor = "";
  #clockOffset = 0;
  /** Every revocation from before this is known. */
  #completeAt = -Infinity;
  #started = Infinity;

  constructor(broker: Broker, serviceKey: string, maxStalenessSeconds: number) {
    this.#broker = broker;
    this.#key = serviceKey;
    this.#maxStalenessMs = Math.max(maxStalenessSeconds, 1) * 1000;
  }

  async start(): Promise<void> {
    while (this.#completeAt === -Infinity) await this.#read(0);
    this.#started = this.now();
    void this.#follow();
  }

  close(): void {
    this.#closing.abort();
  }

  /** The broker's time in milliseconds, unless the feed is stale. */
  now(): number {
    if (performance.now() - this.#completeAt <= this.#maxStalenessMs) return performance.now() + this.#clockOffset;
    throw new Refused("unavailable", "the revocation feed is stale, so no token passes", 503);
  }

  /** `unknown` means that only the broker can say. */
  standing(targets: string[], issued: number): "clear" | "unknown" | "revoked" {
    const against = [...this.#revocations.values()].filter((it) => targets.includes(it.target));
    if (against.some((it) => issued <= it.at)) return "revoked";
    // It may have raced a revocation, or have been used at an earlier process.
    return against.some((it) => issued <= it.lifted) || issued <= this.#started ? "unknown" : "clear";
  }

  async #follow(): Promise<void> {
    // What one reading vouches for must last through the next.
    const usual = Math.floor(Math.min(this.#maxStalenessMs / 4, LONGEST_POLL_MS));
    for (let wait = usual; !this.#closing.signal.aborted; ) {
      wait = await this.#read(wait).then(
        () => usual,
        () => sleep(RETRY_PAUSE_MS, 0),
      );
    }
  }

  async #read(waitMs: number): Promise<void> {
    const [asked, options] = [performance.now(), { token: this.#key, timeoutMs: waitMs + 5000, signal: this.#closing.signal }];
    const page = await this.#broker.request<Page>("GET", `/v1/revocation-feed?wait_ms=${waitMs}${this.#cursor}`, options);
    const heard = performance.now();
    for (const [id, it] of this.#revocations) {
      if (heard - it.heard >= MATTERS_FOR_MS) this.#revocations.delete(id);
    }
    for (const { id, scope, target, at, lifted } of page.events) {
      this.#revocations.set(id, { target: `${scope}:${target}`, at: Date.parse(at), lifted: lifted ? Date.parse(lifted) : Infinity, heard });
    }
    [this.#cursor, this.#clockOffset] = [`&after=${page.next}`, Date.parse(page.now) - heard];
    if (page.events.length < FULL_PAGE) this.#completeAt = asked;
  }
}
