/** Why a call gave no reply. */
export class CallError extends Error {
  /** A stable reason, such as `outside_delegation` or `service_error`. */
  code: string;
}

/** A capability that this run could use. */
export interface Tool {
  capability: string;
  /** As model APIs take it: `payments_refund`. */
  name: string;
  description: string | null;
  /** A JSON Schema. */
  arguments: Record<string, unknown>;
  effect: "read" | "idempotent" | "once";
  model?: { api: "openai" | "anthropic"; name: string };
}

/** Asks for one action, and gives the service's JSON reply. It returns after any approval, however long that takes. */
export function call<Reply = unknown>(capability: string, args?: object): Reply;
/** The same, for a reply that is not JSON. */
export function callText(capability: string, args?: object): string;
export function tools(): Tool[];
export function prompt(): string | undefined;
/** One of the `files` in `agent.toml`. */
export function file(path: string): Uint8Array | undefined;
/** Export the result as `run`. What the handler throws fails the run. */
export function agent<Input, Output>(handler: (input: Input) => Output | Promise<Output>): (input: string) => Promise<string>;
