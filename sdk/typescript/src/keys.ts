// The broker's signing keys.
import { type JSONWebKeySet, compactVerify, createLocalJWKSet, decodeProtectedHeader } from "jose";
import { type Broker, Refused } from "./broker.js";

const MAX_TOKEN_BYTES = 64 << 10;
/** So long may a withdrawn key still pass. */
const KEYS_LAST_MS = 60_000;
/** So that tokens with made-up keys cannot flood the broker. */
const SHORTEST_REFRESH_MS = 1000;

export class Keys {
  readonly #broker: Broker;
  #set = createLocalJWKSet({ keys: [] });
  #ids: (string | undefined)[] = [];
  #asked = -Infinity;
  #refreshing?: Promise<void>;

  constructor(broker: Broker) {
    this.#broker = broker;
  }

  refresh(): Promise<void> {
    this.#refreshing ??= this.#broker
      .request<JSONWebKeySet>("GET", "/.well-known/jwks.json", { timeoutMs: 5000 })
      .then((found) => void ([this.#set, this.#ids] = [createLocalJWKSet(found), found.keys.map((it) => it.kid)]))
      .finally(() => ([this.#asked, this.#refreshing] = [performance.now(), undefined]));
    return this.#refreshing;
  }

  /** `kind` is the `typ` that its header must have. The caller judges the claims. */
  async signedClaims<T>(token: string, kind: string): Promise<T> {
    let header;
    try {
      header = decodeProtectedHeader(token.length <= MAX_TOKEN_BYTES ? token : "");
    } catch {
      throw invalid("it is not a signed JWT");
    }
    if (header.typ !== kind) throw invalid(`it is not of the type ${kind}`);
    const [isKnown, age] = [this.#ids.includes(header.kid), performance.now() - this.#asked];
    // A short outage refuses no token. A verifier's feed bounds a long one.
    if (isKnown && age > KEYS_LAST_MS) await this.refresh().catch(() => {});
    if (!isKnown && age > SHORTEST_REFRESH_MS) await this.refresh();
    const verified = await compactVerify(token, this.#set, { algorithms: ["ES256", "RS256"] }).catch(() => null);
    if (!verified) throw invalid("no current key of the broker signed it");
    return JSON.parse(new TextDecoder().decode(verified.payload));
  }
}

export function invalid(why: string): Refused {
  return new Refused("invalid_token", `the token is refused: ${why}`, 401);
}
