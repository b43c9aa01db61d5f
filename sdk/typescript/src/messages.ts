// The members of the API's JSON that most programs read. `/openapi.json` has all of them.

export type Status = "queued" | "running" | "waiting" | "completed" | "failed" | "denied";

export interface Reason {
  code: string;
  message: string;
}

/** What a run is given, within its purpose. */
export interface Narrowing {
  resources?: string[];
  capabilities?: string[];
  limits?: Record<string, number>;
  fields?: Record<string, string[]>;
  seconds?: number;
}

export interface Wait {
  id: string;
  kind: "approval" | "input" | "review" | "takeover" | "entitlements";
  status: string;
  run: string;
  user: string;
  capability: string;
  arguments: unknown;
  preview: string[];
  expires: string;
}

export interface Run {
  run: string;
  status: Status;
  output: unknown;
  reason: Reason | null;
  wait: Wait | null;
  agent: string;
  user: string;
  created: string;
  calls: Record<string, unknown>[];
}

export interface Step {
  step: number;
  capability: string;
  arguments: unknown;
  said: string | null;
  reply: string | null;
  failure: Reason | null;
  withheld: boolean;
}

export type RunEvent = { id: string } & (
  | { type: "status"; status: Status; reason: Reason | null }
  | { type: "text"; step: number; text: string }
  | ({ type: "step" } & Step)
  | { type: "wait"; wait: Wait }
  | { type: "end"; run: Run }
);
