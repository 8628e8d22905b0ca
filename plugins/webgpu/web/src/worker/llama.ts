/** The WebAssembly module behind typed methods that throw when it fails. Only one may run at a time. */

import type { Host, Module } from "llama-module";
import { type ErrorCode, ModelError, messageOf } from "../errors.js";
import type { Sampling } from "../protocol.js";
import type { ModelFiles } from "./files.js";
import { instantiate } from "./instantiate.js";
import type { Log } from "./log.js";

export const OUT_OF_MEMORY =
  /(failed|unable) to allocate|not enough space|bad_alloc|out of memory|memory allocation of/i;

/** The backend starts each of its errors with the name of the device. */
export const GPU_FAULT = /\bWebGPU\d*: /;

export class Llama {
  readonly #module: Module;
  readonly #log: Log;

  private constructor(module: Module, log: Log) {
    this.#module = module;
    this.#log = log;
  }

  static async start(files: ModelFiles, log: Log): Promise<Llama> {
    const host: Host = {
      log: (level, text) => log.write(level, text),
      fileSize: (part) => files.size(part),
      fileRead: (part, offset, size) => files.read(part, offset, size),
    };
    const module = await instantiate(host, (line) => log.add(line, "warning"));
    await module._web_start();
    return new Llama(module, log);
  }

  /** The name of the GPU that the model will be loaded onto, or else the backend's reason for having none. */
  async findGpu(allowSoftware: boolean): Promise<{ name: string } | { reason: string }> {
    this.#log.forget();
    const size = await this.#module._web_find_gpu(allowSoftware);
    if (size > 0) return { name: this.#text(size) };
    return {
      reason: [...this.#log.recent("error"), ...this.#log.recent("warning")].join("; ") || "WebGPU has no device.",
    };
  }

  async loadModel(parts: number): Promise<void> {
    await this.#run(() => this.#module._web_load_model(parts));
  }

  async createContext(length: number, batch: number, outputs: number): Promise<void> {
    await this.#run(() => this.#module._web_create_context(length, batch, outputs));
  }

  /** The value of a GGUF key as text, which is empty if the model lacks it. */
  metadata(key: string): string {
    this.#give(new TextEncoder().encode(key));
    return this.#text(this.#checked(this.#module._web_metadata()));
  }

  get description(): string {
    return this.#text(this.#module._web_description());
  }

  get trainedLength(): number {
    return this.#module._web_trained_length();
  }

  get embeddingLength(): number {
    return this.#module._web_embedding_length();
  }

  get hasEncoder(): boolean {
    return this.#module._web_has_encoder() !== 0;
  }

  get heapBytes(): number {
    return this.#module.HEAPU8.length;
  }

  /** The text of the token that begins or ends a sequence, which is empty if the model has none. */
  specialText(which: "bos" | "eos"): string {
    const token = which === "bos" ? this.#module._web_bos() : this.#module._web_eos();
    return token < 0 ? "" : this.#text(this.#checked(this.#module._web_piece(token, true)));
  }

  endsGeneration(token: number): boolean {
    return this.#module._web_ends_generation(token) !== 0;
  }

  tokenize(text: string): number[] {
    this.#give(new TextEncoder().encode(text));
    const size = this.#checked(this.#module._web_tokenize(), "unsupported-call");
    const tokens = Array.from(new Int32Array(this.#take(size).buffer));
    // Many chat templates start with the token that the tokenizer adds too.
    const bos = this.#module._web_bos();
    return tokens[0] === bos && tokens[1] === bos ? tokens.slice(1) : tokens;
  }

  piece(token: number): Uint8Array {
    return this.#take(this.#checked(this.#module._web_piece(token, false)));
  }

  /** Drops all but the first tokens from the KV cache. Returns how many it could keep. */
  rewind(kept: number): Promise<number> {
    return this.#run(() => this.#module._web_rewind(kept));
  }

  async decode(tokens: number[]): Promise<void> {
    this.#give(new Uint8Array(Int32Array.from(tokens).buffer));
    await this.#run(() => this.#module._web_decode());
  }

  /** One vector if the model pools its tokens, or else one after another for each token. */
  async embed(tokens: number[]): Promise<Float32Array> {
    this.#give(new Uint8Array(Int32Array.from(tokens).buffer));
    return new Float32Array(this.#take(await this.#run(() => this.#module._web_embed())).buffer);
  }

  setSampler({ temperature, topK, topP, seed }: Sampling): void {
    this.#checked(this.#module._web_set_sampler(temperature, topK, topP, seed));
  }

  sample(): Promise<number> {
    return this.#run(() => this.#module._web_sample());
  }

  /** Runs an export that uses a backend. A failed transfer or wait has no status in ggml, and shows only in the log. */
  async #run(call: () => Promise<number>): Promise<number> {
    this.#log.forget();
    const result = await call().catch((error: unknown) => {
      // The module has aborted. Rust and libc++ write their last words to stderr, which is logged as warnings.
      const errors = this.#log.recent("error");
      const causes = errors.length > 0 ? errors : [...this.#log.recent("warning").slice(-3), messageOf(error)];
      throw new ModelError("failed", causes.join("; "));
    });
    return this.#checked(this.#log.recent("error").some((line) => GPU_FAULT.test(line)) ? -1 : result);
  }

  #checked(result: number, otherwise: ErrorCode = "failed"): number {
    if (result >= 0) return result;
    const causes = [...new Set(this.#log.recent("error"))];
    const code = causes.some((cause) => OUT_OF_MEMORY.test(cause)) ? "out-of-memory" : otherwise;
    throw new ModelError(code, causes.slice(0, 3).join("; ") || "llama.cpp failed without saying why");
  }

  #give(bytes: Uint8Array): void {
    this.#log.forget();
    this.#checked(this.#module._web_resize_input(bytes.length));
    this.#module.HEAPU8.set(bytes, this.#module._web_input());
  }

  #take(size: number): Uint8Array<ArrayBuffer> {
    const start = this.#module._web_output();
    return this.#module.HEAPU8.slice(start, start + size);
  }

  #text(size: number): string {
    return new TextDecoder().decode(this.#take(size));
  }
}
