// The official TypeScript client, given only a URL. `signed_in.ClientProcess` says how to drive it.
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [modules, url] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport, UnauthorizedError } = createRequire(`${modules}/`)(
  "@modelcontextprotocol/client",
);
const say = (message) => console.log(JSON.stringify(message));

const callback = createServer((_, response) => response.end("Logged in.")).listen(0, "127.0.0.1");
await once(callback, "listening");
const redirectUrl = `http://127.0.0.1:${callback.address().port}/callback`;

const saved = {};
const authProvider = {
  redirectUrl,
  clientMetadata: {
    client_name: "TypeScript client",
    redirect_uris: [redirectUrl],
    grant_types: ["authorization_code", "refresh_token"],
    token_endpoint_auth_method: "none",
  },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => void (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => void (saved.tokens = tokens),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => void (saved.verifier = verifier),
  discoveryState: () => saved.discovery,
  saveDiscoveryState: (discovery) => void (saved.discovery = discovery),
  invalidateCredentials: (which) => void delete saved[which],
  redirectToAuthorization: (address) => say({ open: address.href }),
};

let transport;
async function connect() {
  const client = new Client({ name: "test", version: "1" });
  transport = new StreamableHTTPClientTransport(new URL(url), { authProvider });
  await client.connect(transport);
  return client;
}

// When the client has opened the browser, this waits for the login and tries again.
async function withLogin(attempt) {
  try {
    return await attempt();
  } catch (error) {
    if (!(error instanceof UnauthorizedError)) throw error;
    const [request] = await once(callback, "request");
    await transport.finishAuth(new URL(request.url, redirectUrl).searchParams);
    return attempt();
  }
}

const client = await withLogin(connect);
say({ tools: (await client.listTools()).tools.map((tool) => tool.name) });
for await (const line of createInterface({ input: process.stdin })) {
  say({ result: await withLogin(() => client.callTool(JSON.parse(line))) });
}
process.exit();
