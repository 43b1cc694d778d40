// Graphile Worker, with the command line of adapter.py and the constants of ../events.py.
"use strict";
const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { Logger, makeWorkerUtils, run } = require("graphile-worker");

const CHUNK = 10_000, GAP_MS = 20, STEP = 100;
const connectionString = process.env.BENCH_URL;
const logger = new Logger(() => (level, message) => level === "error" && console.error(message));
const now = () => Number(process.hrtime.bigint()) / 1e9;

const producers = {
  async install(utils) {
    await utils.migrate();
    return null;
  },

  async bulk(utils, n) {
    const started = now();
    for (let first = 0; first < n; first += CHUNK) {
      const job = (_, k) => ({ identifier: "noop", payload: { i: first + k } });
      await utils.addJobs(Array.from({ length: Math.min(CHUNK, n - first) }, job));
    }
    return now() - started;
  },

  async single(utils, n) {
    await utils.addJob("noop", { i: -1 });
    const started = now();
    for (let i = 0; i < n; i++) await utils.addJob("noop", { i });
    return now() - started;
  },

  async paced(utils, n) {
    const sent = [];
    for (let i = 0; i < n; i++) {
      await sleep(GAP_MS);
      sent.push(now());
      await utils.addJob("noop", { i });
    }
    return sent;
  },
};

async function produce(command, n) {
  const utils = await makeWorkerUtils({ connectionString, logger });
  try {
    console.log(JSON.stringify(await producers[command](utils, n)));
  } finally {
    await utils.release();
  }
}

async function work(command) {
  const file = fs.openSync(process.env.BENCH_EVENTS, "a");
  const emit = (kind, value = 0) => void fs.writeSync(file, `${kind} ${value} ${now()}\n`);
  let handled = 0;
  const jobs = {
    count: () => { if (++handled % STEP === 0) emit("step"); },
    mark: ({ i }) => emit("start", i),
  };
  const preset = { worker: { connectionString, ...JSON.parse(process.env.BENCH_SETTINGS) } };
  emit("ready");
  await (await run({ logger, taskList: { noop: jobs[command] }, crontab: "", preset })).promise;
}

const [command, n] = process.argv.slice(2);
command in producers ? produce(command, Number(n)) : work(command);
