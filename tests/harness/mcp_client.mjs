// Lists and calls with the official TypeScript client, and prints what it saw.
import { createRequire } from "node:module";

const [modules, url, mode, name] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } = createRequire(`${modules}/`)(
  "@modelcontextprotocol/client",
);

const capabilities = JSON.parse(process.env.CAPABILITIES ?? "{}");
const options = { versionNegotiation: { mode }, capabilities };
const client = new Client({ name: "test", version: "1" }, options);
if (capabilities.elicitation) {
  client.setRequestHandler("elicitation/create", async ({ params }) => {
    console.log(params.url);
    return { action: "accept" };
  });
}
const requestInit = { headers: { Authorization: `Bearer ${process.env.REACH_KEY}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
const { tools } = await client.listTools();
const result = await client
  .callTool({ name, arguments: { sku: "A-1" } })
  .catch((error) => ({ code: error.code, elicitations: error.elicitations }));
console.log(JSON.stringify({ revision: client.getNegotiatedProtocolVersion(), tools, result }));
await client.close();
