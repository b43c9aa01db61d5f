// A real oidc-provider for the tests: `node provider.mjs PORT`.
// Each start makes a new signing key. Any login works.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const installed = createRequire(`${process.env.SURETY_TEST_OIDC}/`).resolve("oidc-provider");
const { default: Provider } = await import(pathToFileURL(installed));

const port = Number(process.argv[2]);
const issuer = `http://127.0.0.1:${port}`;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const membership = { org: "bank-42", realm_access: { roles: ["helpdesk", "admin"] } };

const provider = new Provider(issuer, {
  jwks: { keys: [{ ...privateKey.export({ format: "jwk" }), kid: randomUUID() }] },
  cookies: { keys: [randomUUID()] },
  clients: [
    {
      client_id: "surety-cli",
      token_endpoint_auth_method: "none",
      grant_types: ["urn:ietf:params:oauth:grant-type:device_code"],
      response_types: [],
      redirect_uris: [],
    },
  ],
  claims: { openid: ["sub", "roles"] },
  conformIdTokenClaims: false,
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, roles: ["support"] }) }),
  extraTokenClaims: () => membership,
  features: {
    deviceFlow: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "api", accessTokenFormat: "jwt" }),
    },
  },
});
provider.listen(port, "127.0.0.1", () => process.stdout.write(`${JSON.stringify({ issuer })}\n`));
