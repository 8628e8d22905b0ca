/** Turns the worker's stream of messages into an async iterable. */

import type { Connection } from "./connection.js";
import type { Calls } from "./protocol.js";
import type { Generation, Stats } from "./types.js";

type Input = Calls["generate"]["input"];

export function generation(connection: Connection, input: Input, signal: AbortSignal | undefined): Generation {
  const stats: Stats = { promptTokens: 0, cachedTokens: 0, promptSeconds: 0, tokens: 0, tokensPerSecond: 0 };
  return Object.assign(pieces(connection, input, signal, stats), { stats });
}

async function* pieces(connection: Connection, input: Input, signal: AbortSignal | undefined, stats: Stats) {
  const waiting: Calls["generate"]["update"][] = [];
  let outcome: { stats: Stats } | { error: unknown } | undefined;
  let wake = () => {};

  const call = connection.call("generate", input, (update) => {
    waiting.push(update);
    wake();
  });
  call.result
    .then(
      (last) => ({ stats: last }),
      (error: unknown) => ({ error }),
    )
    .then((settled) => {
      outcome = settled;
      wake();
    });
  const stop = () => {
    call.stop();
    wake();
  };
  signal?.addEventListener("abort", stop);

  try {
    while (!signal?.aborted) {
      const update = waiting.shift();
      if (update) {
        Object.assign(stats, update.stats);
        if (update.text) yield update.text;
      } else if (!outcome) {
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
      } else if ("error" in outcome) {
        throw outcome.error;
      } else {
        Object.assign(stats, outcome.stats);
        return;
      }
    }
  } finally {
    signal?.removeEventListener("abort", stop);
    call.stop();
    stats.finish ??= outcome && "error" in outcome ? "failed" : "stopped";
  }
}
