/** The page's end of one worker, which runs calls one at a time in the order given. */

import { ModelError } from "./errors.js";
import type { Calls, Reply } from "./protocol.js";
import type { LoadOptions } from "./types.js";

interface Pending {
  update(value: unknown): void;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

export class Connection {
  // Bundlers find the worker's file by this exact form of expression.
  readonly #worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  readonly #pending = new Map<number, Pending>();
  #nextId = 0;
  #closed: { reason: unknown } | undefined;

  constructor(onLog: LoadOptions["onLog"]) {
    this.#worker.onmessage = ({ data }: MessageEvent<Reply>) =>
      data.kind === "log" ? onLog?.(data.line, data.level) : this.#receive(data);
    this.#worker.onerror = ({ message }) => {
      const cause = message || "worker.js could not be loaded. Serve it beside index.js, from the page's own origin.";
      this.close(new ModelError("failed", `The model's worker failed: ${cause}`));
    };
  }

  call<Kind extends keyof Calls>(
    kind: Kind,
    input: Calls[Kind]["input"],
    update: (value: Calls[Kind]["update"]) => void = () => {},
  ): { result: Promise<Calls[Kind]["result"]>; stop(): void } {
    const id = this.#nextId++;
    const result = new Promise<Calls[Kind]["result"]>((resolve, reject) => {
      if (this.#closed) throw this.#closed.reason;
      this.#pending.set(id, { update, resolve, reject });
      this.#worker.postMessage({ kind, id, input });
    });
    const stop = () => {
      if (this.#pending.delete(id)) this.#worker.postMessage({ kind: "stop", id });
    };
    return { result, stop };
  }

  /** Ends the worker, which frees its heap and GPU device. Pending and later calls reject with `reason`. */
  close(reason: unknown): void {
    this.#closed ??= { reason };
    this.#worker.terminate();
    for (const call of this.#pending.values()) call.reject(reason);
    this.#pending.clear();
  }

  #receive(reply: Exclude<Reply, { kind: "log" }>): void {
    const call = this.#pending.get(reply.id);
    if (reply.kind === "update") {
      call?.update(reply.value);
      return;
    }
    this.#pending.delete(reply.id);
    if (reply.kind !== "error") {
      call?.resolve(reply.value);
      return;
    }
    const error = new ModelError(reply.code, reply.message);
    call?.reject(error);
    // The module may have stopped in the middle of a function, and cannot be trusted again.
    if (error.code === "failed") this.close(error);
  }
}
