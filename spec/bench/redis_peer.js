// ioredis's side of redis.lua.
const assert = require("assert");
const { target, connect, serve } = require("../support/redis_connect");

const db = connect();
const keys = Array.from({ length: 1000 }, (_, index) => `key:${String(index).padStart(12, "0")}`);
const values = keys.map((key) => key.repeat(4));

function expect(reply, index) {
  if (reply !== values[index % 1000]) throw new Error("a wrong reply");
}

async function batch(pipeline, indexes) {
  for (const index of indexes) pipeline.get(keys[index % 1000]);
  (await pipeline.exec()).forEach(([, reply], at) => expect(reply, indexes[at]));
}

// A pipeline of ioredis's cannot span nodes, so there is one for each, all under way at once.
async function pipelines(size) {
  const groups = new Map();
  for (let index = 0; index < size; index++) {
    const node = target.kind === "cluster" ? db.slots[await db.cluster("KEYSLOT", keys[index % 1000])][0] : "";
    if (!groups.has(node)) groups.set(node, []);
    groups.get(node).push(index);
  }
  return () => Promise.all([...groups.values()].map((indexes) => batch(db.pipeline(), indexes)));
}

let subscriber;
let onMessage;

// Each returns a function that does the work once.
const works = {
  get: () => async (turn) => expect(await db.get(keys[turn % 1000]), turn),
  pipeline: pipelines,
  mget: pipelines, // its MGET cannot span slots
  transaction(size) {
    const indexes = [...Array(size).keys()];
    return () => batch(db.multi(), indexes);
  },
  large(size) {
    const value = Buffer.alloc(size, "x");
    return async () => assert((await db.set("large", value)) && value.equals(await db.getBuffer("large")));
  },
  script() {
    db.defineCommand("fetch", { numberOfKeys: 1, lua: "return redis.call('GET', KEYS[1])" });
    return async (turn) => expect(await db.fetch(keys[turn % 1000]), turn);
  },
  async pubsub(size) {
    subscriber ??= connect().on("message", (_, message) => onMessage(message));
    await subscriber.subscribe("ioredis");
    return () => {
      let missing = size;
      const heard = new Promise((resolve) => {
        onMessage = (message) => {
          expect(message, 0);
          if (--missing === 0) resolve();
        };
      });
      const pipeline = db.pipeline();
      for (let index = 0; index < size; index++) pipeline.publish("ioredis", values[0]);
      return Promise.all([pipeline.exec(), heard]);
    };
  },
};

serve({
  async run(work, size, tasks, seconds) {
    await db.ping();
    const once = await works[work](Number(size));
    const times = [];
    const began = performance.now();
    const repeat = async (_, task) => {
      let before = performance.now();
      do {
        await once(times.length + task);
        const after = performance.now();
        times.push(after - before);
        before = after;
      } while (before - began < seconds * 1000);
    };
    await Promise.all(Array.from({ length: Number(tasks) }, repeat));
    const rate = (times.length * (work === "large" ? 1 : size) * 1000) / (performance.now() - began);
    times.sort((a, b) => a - b);
    return { rate, p99: times[Math.ceil(times.length * 0.99) - 1] / 1000 };
  },
});
