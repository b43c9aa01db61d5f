// What one signed-in user does at a broker.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type Broker, Refused, unreachable } from "./broker.js";
import type { Narrowing, Run, RunEvent, Wait } from "./messages.js";

const RETRY_PAUSE_MS = 250;
/** Enough for a broker to restart. */
const OUTAGE_MS = 30_000;
const LONGEST_POLL_MS = 20_000;

export interface RunRequest {
  agent: string;
  purpose: string;
  input: unknown;
  delegation?: Narrowing;
  /** The same id starts one run at most, so give one if you may send this again after an error. */
  id?: string;
  /** An earlier run of this chat. */
  continues?: string;
  conversation?: string;
  /** Whether `follow` gives a model's text as it comes. */
  stream?: boolean;
}

export class Client {
  readonly #broker: Broker;
  readonly #token: () => string | Promise<string>;

  /** `token` is the user's, from your identity provider. A function is asked before each request. */
  constructor(broker: Broker, token: string | (() => string | Promise<string>)) {
    this.#broker = broker;
    this.#token = typeof token === "function" ? token : () => token ?? "";
  }

  startRun(request: RunRequest): Promise<Run> {
    const body = { ...request, id: request.id ?? `run_${randomUUID().replaceAll("-", "")}` };
    return throughOutages(() => this.#request("POST", "/v1/runs", body));
  }

  run(run: string): Promise<Run> {
    return this.#request("GET", route("runs", run));
  }

  /** The run once it has ended, or for `settled` needs a person. Throws a `TimeoutError` otherwise. */
  async wait(run: string, options: { until?: "settled" | "ended"; timeoutSeconds?: number } = {}): Promise<Run> {
    const { until = "settled", timeoutSeconds = 300 } = options;
    const deadline = performance.now() + timeoutSeconds * 1000;
    const pending = ["queued", "running", ...(until === "ended" ? ["waiting"] : [])];
    const poll = () => {
      const left = Math.ceil(Math.min(Math.max(deadline - performance.now(), 0), LONGEST_POLL_MS));
      return this.#request<Run>("GET", `${route("runs", run)}?until=${until}&wait_ms=${left}`);
    };
    for (;;) {
      const found = await throughOutages(poll);
      if (!pending.includes(found.status)) return found;
      if (performance.now() >= deadline) throw new DOMException(`the run ${run} is still ${found.status}`, "TimeoutError");
    }
  }

  /** The run's events up to its end, from its start or after the event whose `id` is `after`. */
  async *follow(run: string, options: { after?: string; signal?: AbortSignal } = {}): AsyncGenerator<RunEvent> {
    let [after, lastHeard] = [options.after, performance.now()];
    for (;;) {
      try {
        for await (const event of this.#events(run, after, options.signal)) {
          yield event;
          if (event.type === "end") return;
          [after, lastHeard] = [event.id, performance.now()];
        }
        lastHeard = performance.now();
      } catch (error) {
        if (!isTemporary(error) || performance.now() - lastHeard > OUTAGE_MS + LONGEST_POLL_MS) throw error;
      }
      await sleep(RETRY_PAUSE_MS, undefined, { signal: options.signal });
    }
  }

  cancel(run: string, reason?: string): Promise<Run> {
    return this.#request("POST", `${route("runs", run)}/cancel`, { reason });
  }

  /** Gives an input, a review's verdict, or the answer to an approver's question. It approves nothing. */
  answer(wait: Wait, answer: { value?: unknown; accept?: boolean }): Promise<Wait> {
    return this.#request("POST", `${route("runs", wait.run)}/answer`, { ...answer, wait: wait.id });
  }

  /** The pending approvals that the user asked for or has a role for, riskiest first. */
  async *approvals(): AsyncGenerator<Wait> {
    for (let query = ""; ; ) {
      const page = await this.#request<{ waits: Wait[]; next: string | null }>("GET", `/v1/approvals${query}`);
      yield* page.waits;
      if (page.next === null) return;
      query = `?after=${page.next}`;
    }
  }

  approve(approval: string, comment?: string): Promise<Wait> {
    return this.#request("POST", route("approvals", approval), { act: "approve", comment });
  }

  reject(approval: string, comment?: string): Promise<Wait> {
    return this.#request("POST", route("approvals", approval), { act: "reject", comment });
  }

  async #request<T>(method: string, path: string, json?: unknown): Promise<T> {
    return this.#broker.request(method, path, { token: await this.#token(), json });
  }

  async *#events(run: string, after?: string, signal?: AbortSignal): AsyncGenerator<RunEvent> {
    const headers: Record<string, string> = after === undefined ? {} : { "last-event-id": after };
    const reply = await this.#broker.open("GET", `${route("runs", run)}/events`, { token: await this.#token(), headers, signal });
    let unread = "";
    try {
      for await (const chunk of reply.setEncoding("utf8")) {
        const blocks = (unread + chunk).split("\n\n");
        unread = blocks.pop() ?? "";
        for (const lines of blocks.map((block) => block.split("\n"))) {
          const [data, id] = ["data:", "id:"].map((name) => lines.find((it) => it.startsWith(name))?.slice(name.length));
          if (data) yield { ...JSON.parse(data), id: id?.trim() };
        }
      }
    } catch (error) {
      unreachable(error);
    }
  }
}

function route(kind: string, id: string): string {
  return `/v1/${kind}/${encodeURIComponent(id)}`;
}

function isTemporary(error: unknown): boolean {
  return error instanceof Refused && error.isTemporary;
}

/** For a request that is safe to repeat. */
async function throughOutages<T>(request: () => Promise<T>): Promise<T> {
  const deadline = performance.now() + OUTAGE_MS;
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (!isTemporary(error) || performance.now() >= deadline) throw error;
    }
    await sleep(RETRY_PAUSE_MS);
  }
}
