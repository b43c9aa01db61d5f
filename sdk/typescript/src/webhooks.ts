// Checking the messages that a broker posts to a webhook.
import { type Broker, Refused } from "./broker.js";
import { Keys, invalid } from "./keys.js";

/** The broker signs a message afresh each time that it sends it. */
const MAX_AGE_SECONDS = 300;

export interface WebhookMessage {
  /** A message may come twice, with the same id. */
  id: string;
  /** `wait`, `alert`, `wait_ended` or `run_ended`. */
  type: string;
  data: Record<string, unknown>;
}

interface Claims {
  iss: string;
  aud: string;
  iat: number;
  jti: string;
  events: Record<string, Record<string, unknown>>;
}

export class Webhooks {
  private constructor(
    private readonly keys: Keys,
    private readonly name: string,
    private readonly issuer: string,
  ) {}

  /** `name` is that of the table in `broker.toml`. Any tenant but the broker's first needs its `issuer`. */
  static async start(broker: Broker, name: string, issuer?: string): Promise<Webhooks> {
    issuer ??= (await broker.request<{ issuer: string }>("GET", "/.well-known/oauth-authorization-server")).issuer;
    return new Webhooks(new Keys(broker), name, issuer);
  }

  /** Takes the request's raw body. Throws `Refused`. */
  async verify(body: string | Uint8Array): Promise<WebhookMessage> {
    const token = typeof body === "string" ? body : new TextDecoder().decode(body);
    const claims = await this.keys.signedClaims<Claims>(token, "secevent+jwt");
    if (claims.iss !== this.issuer || claims.aud !== this.name) {
      throw new Refused("wrong_audience", "the message is for another webhook, or another tenant", 401);
    }
    if (Math.abs(Date.now() / 1000 - claims.iat) > MAX_AGE_SECONDS) {
      throw invalid("it was not signed within five minutes of this machine's time");
    }
    const [kind, data] = Object.entries(claims.events)[0] ?? ["", {}];
    return { id: claims.jti, type: kind.replace("urn:surety:event:", ""), data };
  }
}
