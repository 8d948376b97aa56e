// ioredis's side of redis.lua, with default options.
const { setTimeout: sleep } = require("timers/promises");
const { connect, serve } = require("../support/redis_connect");

const outcomes = [1, 20].map((size) => ({ size, errors: 0, acknowledged: [] }));
let mark;
let stopping;

const elapsed = () => (performance.now() - mark) / 1000;

async function write(prefix, outcome) {
  const db = connect();
  const key = prefix + outcome.size;
  for (let first = 1; !stopping; first += outcome.size) {
    const commands = Array.from({ length: outcome.size }, (_, index) => ["rpush", key, first + index]);
    const sent = outcome.size === 1 ? db.rpush(key, first).then(() => []) : db.pipeline(commands).exec();
    const done = await sent.then((replies) => replies.every(([error]) => !error), () => false);
    if (mark && done) outcome.acknowledged.push([first, elapsed()]);
    else if (mark) outcome.errors++;
    await sleep(done ? 10 : 50);
  }
}

let writers;
serve({
  start: (prefix) => (writers = outcomes.map((outcome) => write(prefix, outcome))).length,
  mark: () => (mark = performance.now()),
  async stop() {
    const ended = elapsed();
    stopping = true;
    await Promise.race([Promise.all(writers), sleep(3000)]);
    return outcomes.map((outcome) => ({ ...outcome, ended }));
  },
});
