// Middleware for Express.
import type { IncomingMessage, ServerResponse } from "node:http";
import { TLSSocket } from "node:tls";
import { type Places, readArguments } from "./arguments.js";
import { Refused } from "./broker.js";
import type { Authorized, Verifier } from "./verifier.js";

const MAX_BODY_BYTES = 8 << 20;
const CHALLENGES: Record<number, string> = { 401: 'Bearer error="invalid_token"', 403: 'Bearer error="insufficient_scope"' };

type Request = IncomingMessage & { params: object; body?: unknown };
type Response = ServerResponse & { locals: { surety?: Authorized } };

/**
 * Lets only calls of `capability` that the broker allowed reach a route's handler, which finds the call in `response.locals.surety`.
 * The arguments are the route's parameters, the JSON body, and the parameters that `places.query` names.
 * It reads the body itself and sets `request.body`, so no body parser may come before it.
 */
export function guard(verifier: Verifier, capability: string, places: Places = {}) {
  async function check(request: Request): Promise<Authorized> {
    if (request.readableDidRead) throw new Error("Surety's guard needs the raw body: put it before `express.json()`");
    const token = /^bearer (.*)$/i.exec(request.headers.authorization ?? "")?.[1]?.trim();
    if (token === undefined) throw new Refused("not_signed_in", "the request has no bearer token", 401);
    // Taken out, so that no handler passes it on.
    delete request.headers.authorization;
    const certificate = request.socket instanceof TLSSocket ? request.socket.getPeerX509Certificate()?.raw : undefined;
    const claims = await verifier.authenticate(token, certificate);
    const raw = {
      method: request.method ?? "",
      // Express gives a wildcard as its segments.
      inPath: Object.entries(request.params).map(([name, value]): [string, string] => [name, [value].flat().join("/")]),
      query: new URLSearchParams(/\?.*/s.exec(request.url ?? "")?.[0]),
      body: await readBody(request),
    };
    const { all, body } = readArguments(raw, places);
    request.body = body;
    return verifier.admit(claims, token, capability, all);
  }

  return (request: Request, response: Response, next: (error?: unknown) => void): void => {
    check(request).then(
      (call) => {
        response.locals.surety = call;
        next();
      },
      (error) => (error instanceof Refused ? refuse(error, response) : next(error)),
    );
  };
}

async function readBody(request: IncomingMessage): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of request.iterator({ destroyOnReturn: false })) {
    size += chunk.length;
    if (size > MAX_BODY_BYTES) throw new Refused("too_large", "the request is over 8 MiB", 413);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

function refuse({ code, message, status }: Refused, response: ServerResponse): void {
  const challenge = CHALLENGES[status];
  response.writeHead(status, { "content-type": "application/json", ...(challenge && { "www-authenticate": challenge }) });
  response.end(JSON.stringify({ error: { code, message } }));
}
