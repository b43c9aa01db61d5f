// Surety's SDK for JavaScript. `surety.d.ts` describes it.
import * as host from "surety:agent/host@1.0.0";

export class CallError extends Error {
  constructor(code, message) {
    super(`${code}: ${message}`);
    this.code = code;
  }
}

export function callText(capability, args = {}) {
  try {
    return host.call(capability, JSON.stringify(args));
  } catch (error) {
    throw error.payload ? new CallError(error.payload.code, error.payload.message) : error;
  }
}

export const call = (capability, args) => JSON.parse(callText(capability, args) || "null");
export const tools = () => call("surety.tools");
export const prompt = () => host.prompt();
export const file = (path) => host.file(path);

export function agent(handler) {
  return async (input) => {
    try {
      return JSON.stringify((await handler(JSON.parse(input))) ?? null);
    } catch (error) {
      console.error(`${error}\n${error?.stack ?? ""}`);
      // Only a string fails the run with a reason. Anything else would be a crash.
      throw String(error?.message ?? error);
    }
  };
}
