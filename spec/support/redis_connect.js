// Connects ioredis to the servers that redis_peers.lua describes, and serves commands.
const fs = require("fs");
const readline = require("readline");
const Redis = require("ioredis");

const target = JSON.parse(process.argv[2]);
const host = "127.0.0.1";

function connect() {
  const nodes = target.ports.map((port) => ({ host, port }));
  const options = target.variant ? { [target.variant]: true } : {};
  if (target.map) options.natMap = { [`${host}:${target.map[0]}`]: { host, port: target.map[1] } };
  if (target.tls) {
    options.tls = Object.fromEntries(Object.entries(target.tls).map(([name, path]) => [name, fs.readFileSync(path)]));
  }
  const client =
    target.kind === "cluster"
      ? new Redis.Cluster(nodes, options)
      : new Redis(target.kind === "sentinel" ? { sentinels: nodes, name: "mymaster", ...options } : { ...nodes[0], ...options });
  return client.on("error", () => {});
}

async function serve(commands) {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [name, ...words] = line.split("\t");
    console.log(`${name}\t${JSON.stringify(await commands[name](...words))}`);
  }
}

module.exports = { target, connect, serve };
