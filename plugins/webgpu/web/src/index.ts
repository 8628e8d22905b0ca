/** Runs GGUF language models in a browser, with llama.cpp on ggml-host's WebGPU backend. */

import * as check from "./arguments.js";
import { Connection } from "./connection.js";
import { ModelError } from "./errors.js";
import { generation } from "./generation.js";
import { partsOf } from "./parts.js";
import type { Device, GenerateOptions, Generation, LoadOptions, Message, ModelInfo, Source } from "./types.js";

export { clearCache } from "./cache.js";
export { type ErrorCode, ModelError } from "./errors.js";
export type * from "./types.js";

/** A loaded model. It has a worker of its own, which runs calls one at a time. */
export interface Model {
  readonly device: Device;
  readonly info: ModelInfo;
  /** Continues the prompt. */
  complete(prompt: string, options?: GenerateOptions): Generation;
  /** Writes the assistant's next message, using the model's own chat template. */
  chat(messages: readonly Message[], options?: GenerateOptions): Generation;
  /** The text as a vector of length 1. */
  embed(text: string): Promise<Float32Array>;
  /** Releases the model's memory. Calls that are still running, and later ones, fail with the code "freed". */
  free(): void;
}

/** Loads a GGUF model onto the GPU, or onto the CPU if the browser offers none. */
export async function load(source: Source, options: LoadOptions = {}): Promise<Model> {
  const { onLog, onProgress, signal } = options;
  const input = { parts: partsOf(source), settings: check.loadSettings(options) };
  requireJspi();
  signal?.throwIfAborted();

  const connection = new Connection(onLog);
  const cancel = () => connection.close(signal?.reason);
  signal?.addEventListener("abort", cancel);
  try {
    const { device, info } = await connection.call("load", input, onProgress).result;
    return modelOn(connection, device, info);
  } catch (error) {
    connection.close(error);
    throw error;
  } finally {
    signal?.removeEventListener("abort", cancel);
  }
}

function modelOn(connection: Connection, device: Device, info: ModelInfo): Model {
  const generate = (prompt: string | Message[], options: GenerateOptions = {}) =>
    generation(connection, { prompt, sampling: check.sampling(options) }, options.signal);
  return {
    device,
    info,
    complete: (prompt, options) => generate(check.text("prompt", prompt), options),
    chat: (messages, options) => generate(check.messages(messages), options),
    embed: async (text) => connection.call("embed", check.text("text", text)).result,
    free: () => connection.close(new ModelError("freed", "The model has been freed. Load it again to use it.")),
  };
}

function requireJspi(): void {
  const features: object = globalThis.WebAssembly ?? {};
  if (typeof Reflect.get(features, "Suspending") !== "function") {
    throw new ModelError(
      "unsupported-browser",
      "This browser lacks WebAssembly's JavaScript Promise Integration (JSPI). Chrome has it from version 137.",
    );
  }
}
