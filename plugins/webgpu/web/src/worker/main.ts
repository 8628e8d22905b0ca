/** The worker: it holds one model, and runs the page's calls one at a time. */

import { ModelError, messageOf } from "../errors.js";
import type { Call, Reply, Request } from "../protocol.js";
import type { Progress } from "../types.js";
import { embed } from "./embed.js";
import { generate } from "./generate.js";
import { loadModel, type Session } from "./load.js";
import { Log } from "./log.js";

const PROGRESS_INTERVAL_MS = 50;

const reply: (message: Reply) => void = (message) => postMessage(message);
const log = new Log((line, level) => reply({ kind: "log", line, level }));
/** The calls that are running or queued, and have not been stopped. */
const wanted = new Set<number>();
let queue = Promise.resolve();
let session: Session;

self.onmessage = ({ data: request }: MessageEvent<Request>) => {
  if (request.kind === "stop") {
    wanted.delete(request.id);
  } else {
    wanted.add(request.id);
    queue = queue.then(() => answer(request));
  }
};

async function answer(call: Call): Promise<void> {
  const { id } = call;
  try {
    if (wanted.has(id)) reply({ kind: "result", id, value: await run(call) });
  } catch (error) {
    reply({ kind: "error", id, code: error instanceof ModelError ? error.code : "failed", message: messageOf(error) });
  }
  wanted.delete(id);
}

async function run(call: Call): Promise<unknown> {
  const update = (value: unknown) => reply({ kind: "update", id: call.id, value });
  switch (call.kind) {
    case "load": {
      const loaded = await loadModel(call.input, log, throttled(update));
      session = loaded.session;
      return { device: loaded.device, info: loaded.info };
    }
    case "generate":
      return generate(session, call.input, update, () => nextTask().then(() => !wanted.has(call.id)));
    case "embed":
      return embed(session, call.input);
  }
}

/** Passes on the start and end of each step, and few enough reports between them for a page to draw each. */
function throttled(report: (progress: Progress) => void): (progress: Progress) => void {
  let last = { time: 0, phase: "" };
  return (progress) => {
    const { phase, loaded, total } = progress;
    const time = performance.now();
    if (phase !== last.phase || loaded === 0 || loaded === total || time - last.time >= PROGRESS_INTERVAL_MS) {
      last = { time, phase };
      report(progress);
    }
  };
}

const tasks = new MessageChannel();

/** Lets messages arrive, which the CPU backend never does by itself. A timer would cost up to 4 ms for each token. */
function nextTask(): Promise<unknown> {
  return new Promise((resolve) => {
    tasks.port1.onmessage = resolve;
    tasks.port2.postMessage(null);
  });
}
