// A real oidc-provider for the tests: `node oidc-provider.mjs PORT [TOKEN_SECONDS]`.
// Each start makes a new signing key. Any login works. With TLS_CERTIFICATE and TLS_KEY, it serves HTTPS.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const installed = (name) => import(pathToFileURL(createRequire(`${process.env.SURETY_TEST_NODE}/`).resolve(name)));
const { default: Provider, errors } = await installed("oidc-provider");
const { createLocalJWKSet, jwtVerify } = await installed("jose");

const EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";
const port = Number(process.argv[2]);
const { TLS_CERTIFICATE: cert, TLS_KEY: key } = process.env;
const issuer = `${cert ? "https" : "http"}://127.0.0.1:${port}`;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const membership = { org: "bank-42", realm_access: { roles: ["helpdesk", "admin"] } };

const provider = new Provider(issuer, {
  jwks: { keys: [{ ...privateKey.export({ format: "jwk" }), kid: randomUUID() }] },
  cookies: { keys: [randomUUID()] },
  clients: [
    {
      client_id: "surety-cli",
      token_endpoint_auth_method: "none",
      application_type: "native",
      grant_types: ["urn:ietf:params:oauth:grant-type:device_code", "authorization_code", "refresh_token"],
      redirect_uris: ["http://localhost/callback"],
    },
    {
      client_id: "mcp-client",
      token_endpoint_auth_method: "none",
      grant_types: ["urn:ietf:params:oauth:grant-type:device_code", "refresh_token"],
      response_types: [],
      redirect_uris: [],
    },
    {
      client_id: "crm-app",
      client_secret: "canary+client/secret=0123456789",
      application_type: "native",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://127.0.0.1/callback"],
    },
    {
      client_id: "console",
      client_secret: "canary+client/secret=0123456789",
      redirect_uris: [process.env.CONSOLE_REDIRECT_URI],
    },
    {
      client_id: "federated",
      token_endpoint_auth_method: "none",
      grant_types: [EXCHANGE],
      response_types: [],
      redirect_uris: [],
    },
  ],
  scopes: ["openid", "offline_access", "contacts.read", "contacts.write"],
  pkce: { required: () => true },
  // Using a replaced refresh token ends the whole grant.
  rotateRefreshToken: true,
  ttl: { AccessToken: Number(process.argv[3] ?? 3600), IdToken: Number(process.argv[3] ?? 3600) },
  claims: { openid: ["sub", "roles"] },
  conformIdTokenClaims: false,
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, roles: ["support"] }) }),
  extraTokenClaims: () => membership,
  features: {
    clientCredentials: { enabled: true },
    deviceFlow: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    revocation: { enabled: true, allowedPolicy: () => true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "api", accessTokenFormat: "jwt" }),
    },
  },
});

// It has no token exchange of its own. This one trusts the keys in `jwks.json`.
async function exchange(ctx) {
  const { client, params } = ctx.oidc;
  const keys = createLocalJWKSet(JSON.parse(readFileSync(process.env.JWKS)));
  const { payload } = await jwtVerify(params.subject_token, keys, { audience: `${issuer}/token`, algorithms: ["RS256"] })
    .catch((error) => Promise.reject(new errors.InvalidRequest(`${error.message}: ${params.subject_token}`)));
  console.error(JSON.stringify({ exchanged: { ...params, payload } }));
  const token = new provider.ClientCredentials({ client, scope: params.scope });
  ctx.body = { access_token: await token.save(), token_type: "Bearer", expires_in: token.expiration };
}
provider.registerGrantType(EXCHANGE, exchange, ["subject_token", "subject_token_type", "audience", "scope"]);
provider.on("refresh_token.saved", (token) => console.error(JSON.stringify({ refresh_token: token.jti })));
const server = cert ? https.createServer({ cert, key }, provider.callback()) : http.createServer(provider.callback());
server.listen(port, "127.0.0.1", () => process.stdout.write(`${JSON.stringify({ issuer })}\n`));
