// A Pillion worker. Run it with `node worker.mjs`.

import { setTimeout as sleep } from "node:timers/promises";

const pillion = process.env.PILLION_URL ?? "http://127.0.0.1:8480";

// Your work goes here. Throw to have the record delivered again later.
async function handle(record) {
  const order = JSON.parse(record.value);
  console.log(`order ${order.order} from ${record.key}`);
}

async function call(name, body) {
  const reply = await fetch(`${pillion}/v1/${name}`, {
    method: "POST",
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(30_000),
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

async function workOnABatch() {
  // Take no more than fits in the lease (30 s). The short wait lets a stop be noticed.
  const { records } = await call("receive", { max_records: 10, wait_ms: 2000 });
  // A batch has one record for each key, so all of them can run at once.
  const results = await Promise.allSettled(records.map(handle));
  const done = [];
  for (const [index, { status, reason }] of results.entries()) {
    const { receipt } = records[index];
    if (status === "fulfilled") done.push(receipt);
    else await call("nack", { receipts: [receipt], reason: String(reason).toWellFormed() });
  }
  if (done.length > 0) await call("ack", { receipts: done });
}

let stopping = false;
for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => (stopping = true));

while (!stopping) {
  try {
    await workOnABatch();
  } catch (error) {
    // The sidecar is not up yet, or is restarting. What was not acked comes again.
    console.error(`waiting for the sidecar: ${error.cause ?? error}`);
    await sleep(1000);
  }
}
