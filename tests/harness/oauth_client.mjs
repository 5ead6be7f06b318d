// Calls one tool with the official TypeScript client, which signs in by OAuth if it must.
// It prints each URL to open, reads the URL that the browser returns to, and prints the result.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const job = JSON.parse(process.argv[2]);
const { Client, StreamableHTTPClientTransport, UnauthorizedError } = createRequire(
  `${job.modules}/`,
)("@modelcontextprotocol/client");

const { saved } = job;
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const authProvider = {
  redirectUrl: job.metadata.redirect_uris[0],
  clientMetadata: job.metadata,
  clientMetadataUrl: job.documentUrl,
  clientInformation: () => saved.client,
  saveClientInformation: (client) => void (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => void (saved.tokens = tokens),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => void (saved.verifier = verifier),
  discoveryState: () => saved.discovery,
  saveDiscoveryState: (discovery) => void (saved.discovery = discovery),
  invalidateCredentials: (what) => void delete saved[what],
  redirectToAuthorization: (url) => console.log(JSON.stringify({ open: url })),
};

async function connect() {
  const client = new Client({ name: "test", version: "1" });
  const transport = new StreamableHTTPClientTransport(new URL(job.url), { authProvider });
  try {
    await client.connect(transport);
    return client;
  } catch (error) {
    if (!(error instanceof UnauthorizedError)) throw error;
    await transport.finishAuth(new URL((await lines.next()).value).searchParams);
    return connect();
  }
}

const client = await connect();
const result = await client.callTool({ name: job.name, arguments: job.arguments });
console.log(JSON.stringify({ result, saved }));
await client.close();
process.stdin.destroy();
