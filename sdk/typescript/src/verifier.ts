// Checking Surety's tokens at a service.
import { createHash } from "node:crypto";
import canonicalize from "canonicalize";
import { type Broker, Refused } from "./broker.js";
import { Feed } from "./feed.js";
import { Keys, invalid } from "./keys.js";

const RISKS = ["R0", "R1", "R2", "R3"] as const;

/** The defaults are for production. */
export interface VerifierOptions {
  environment?: "production" | "staging" | "development";
  allowSimulated?: boolean;
  /** Refuses tokens that are not bound to a certificate. */
  requireBinding?: boolean;
  /** The broker is asked about each token of at least this risk. The default is R3. */
  onlineFrom?: (typeof RISKS)[number];
  /** How long it goes on without hearing from the broker. The default is 30. */
  maxStalenessSeconds?: number;
}

export interface Claims extends Record<string, unknown> {
  sub: string;
  jti: string;
  exp: number;
  iat_ms: number;
  risk: string;
  purpose: string;
  assurance: string;
  rests_on: string[];
  act: { agent: string; run: string };
  attestation: { simulated: boolean };
  cnf?: { "x5t#S256": string };
}

/** A call that has passed. */
export interface Authorized {
  /** Whom the agent acts for. */
  subject: string;
  agent: string;
  run: string;
  purpose: string;
  assurance: string;
  claims: Claims;
}

/** Lets each request that the broker allowed through once. It follows the broker's feed until `close`. */
export class Verifier {
  readonly #broker: Broker;
  readonly #key: string;
  readonly #options: VerifierOptions;
  readonly #expected: Record<string, string | undefined>;
  readonly #keys: Keys;
  readonly #feed: Feed;
  /** Each token that has passed, with its expiry. */
  readonly #used = new Map<string, number>();
  /** If the clock goes back, no token that expires by this passes again. */
  #forgotten = 0;
  #issuer?: string;

  private constructor(broker: Broker, audience: string, serviceKey: string, options: VerifierOptions) {
    this.#broker = broker;
    this.#key = serviceKey;
    this.#options = options;
    this.#expected = { aud: audience, tenant: serviceKey.split("~")[1], environment: options.environment ?? "production" };
    this.#keys = new Keys(broker);
    this.#feed = new Feed(broker, serviceKey, options.maxStalenessSeconds ?? 30);
  }

  /** `serviceKey` comes from `surety secrets service-key`, and names the tenant whose tokens pass. */
  static async start(broker: Broker, audience: string, serviceKey: string | undefined, options: VerifierOptions = {}): Promise<Verifier> {
    const token = serviceKey?.trim() ?? "";
    if (token.split("~").length < 3) throw new TypeError("this is not a service key: an admin makes one with `surety secrets service-key`");
    if (!RISKS.includes(options.onlineFrom ?? "R3")) throw new TypeError("`onlineFrom` is one of R0, R1, R2 and R3");
    const verifier = new Verifier(broker, audience, token, options);
    verifier.#issuer = (await broker.request<{ issuer: string }>("GET", "/.well-known/oauth-authorization-server", { token })).issuer;
    await verifier.#keys.refresh();
    await verifier.#feed.start();
    return verifier;
  }

  close(): void {
    this.#feed.close();
  }

  /** Passes the token once, for exactly this call, or throws `Refused`. `certificate` is the TLS client's DER. */
  async verify(token: string, capability: string, args: unknown, certificate?: Uint8Array): Promise<Authorized> {
    return this.admit(await this.authenticate(token, certificate), token, capability, args);
  }

  /** The checks that need no body. The call has not passed until `admit` says so. */
  async authenticate(token: string, certificate?: Uint8Array): Promise<Claims> {
    const claims = await this.#keys.signedClaims<Claims>(token, "at+jwt");
    if (claims.format !== 1 || claims.iss !== this.#issuer) {
      throw invalid("another issuer made it, or it is of a format that this package does not know");
    }
    for (const [name, expected] of Object.entries(this.#expected)) {
      if (claims[name] !== expected) throw new Refused("wrong_audience", `the token's \`${name}\` is not this service's`, 401);
    }
    if (claims.attestation.simulated && this.#options.allowSimulated !== true) {
      throw new Refused("simulated_evidence", "the token rests on simulated hardware", 401);
    }
    const boundTo = claims.cnf?.["x5t#S256"];
    if ((boundTo || this.#options.requireBinding) && (!certificate || boundTo !== sha256(certificate, "base64url"))) {
      throw new Refused("wrong_certificate", "the token is not bound to this client's certificate", 401);
    }
    if (claims.exp * 1000 <= this.#feed.now()) throw invalid("it has expired");
    return claims;
  }

  async admit(claims: Claims, token: string, capability: string, args: unknown): Promise<Authorized> {
    if (claims.action_digest !== actionDigest(capability, args)) {
      throw new Refused("wrong_action", "the token is for another capability, or other arguments", 403);
    }
    const standing = this.#feed.standing(claims.rests_on, claims.iat_ms);
    const mustAsk = standing === "unknown" || claims.risk >= (this.#options.onlineFrom ?? "R3");
    if (standing === "revoked" || (mustAsk && !(await this.#isActive(token)))) {
      throw new Refused("revoked", "the token has been revoked, or its call has ended", 401);
    }
    this.#use(claims.jti, claims.exp * 1000);
    const { sub: subject, act, purpose, assurance } = claims;
    return { subject, agent: act.agent, run: act.run, purpose, assurance, claims };
  }

  /** It awaits nothing, so two requests with one token cannot both pass. */
  #use(id: string, expires: number): void {
    const now = this.#feed.now();
    // They stand in the order of their use, which is about that of their expiry.
    for (const [old, end] of this.#used) {
      if (end > now) break;
      this.#forgotten = Math.max(this.#forgotten, end);
      this.#used.delete(old);
    }
    if (expires <= Math.max(now, this.#forgotten)) throw invalid("it has expired");
    if (this.#used.has(id)) throw new Refused("token_replayed", "the token has been used already", 401);
    this.#used.set(id, expires);
  }

  async #isActive(token: string): Promise<boolean> {
    const options = { token: this.#key, form: { token }, timeoutMs: 5000 };
    const answer = await this.#broker.request<{ active: unknown }>("POST", "/v1/oauth/introspect", options).catch((error: Error) => {
      throw new Refused("unavailable", `the token cannot be checked now: ${error.message}`, 503);
    });
    return answer.active === true;
  }
}

function sha256(data: Uint8Array | string, encoding: "hex" | "base64url"): string {
  return createHash("sha256").update(data).digest(encoding);
}

function actionDigest(capability: string, args: unknown): string | null {
  try {
    return `sha256:${sha256(canonicalize({ format: 1, capability, arguments: args }) ?? "", "hex")}`;
  } catch {
    return null;
  }
}
