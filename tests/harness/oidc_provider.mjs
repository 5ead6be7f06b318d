// Runs the oidc-provider package, with its own login and consent pages. Any password is accepted.
// The accounts are read from a JSON file at each use, so that a test can change them.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const [modules, port, accountsFile, client] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${modules}/`).resolve("oidc-provider"));

new Provider(`http://localhost:${port}`, {
  clients: [{ ...JSON.parse(client), grant_types: ["authorization_code", "refresh_token"] }],
  claims: { profile: ["preferred_username"], email: ["email"], groups: ["groups"] },
  rotateRefreshToken: true,
  findAccount(_context, sub) {
    const claims = JSON.parse(readFileSync(accountsFile))[sub];
    return claims && { accountId: sub, claims: () => ({ sub, ...claims }) };
  },
}).listen(port, "127.0.0.1");
