/** Loads a model and makes its context. */

import { ModelError } from "../errors.js";
import type { Calls } from "../protocol.js";
import type { Device, Progress } from "../types.js";
import { templateOf } from "./chat.js";
import { chooseDevice } from "./device.js";
import { ModelFiles } from "./files.js";
import { GPU_FAULT, Llama, OUT_OF_MEMORY } from "./llama.js";
import type { Log } from "./log.js";

export interface Session {
  llama: Llama;
  contextLength: number;
  /** The most tokens in one call of `decode`. */
  batch: number;
  /** The most tokens in one call of `embed`. */
  embeddingBatch: number;
  pooling: Pooling;
  canGenerate: boolean;
  /** The tokens in the KV cache. */
  cached: number[];
}

/** By the numbers that GGUF gives them. */
const POOLINGS = ["none", "mean", "first", "last", "rank"] as const;
type Pooling = (typeof POOLINGS)[number];

const DEFAULT_CONTEXT_LENGTH = 4096;
const GPU_BATCH = 512;
/** A request to stop is noticed only between batches, and the CPU is slow. */
const CPU_BATCH = 32;
/** llama.cpp keeps logits in the heap for every token that it embeds, which is up to 1 MB each. */
const EMBEDDING_BATCH = 32;

export async function loadModel(
  { parts, settings }: Calls["load"]["input"],
  log: Log,
  report: (progress: Progress) => void,
): Promise<{ session: Session } & Calls["load"]["result"]> {
  const fileName = parts[0]?.name ?? "";
  const files = new ModelFiles(parts, report);
  const [llama] = await Promise.all([Llama.start(files, log), files.open(settings.cache)]);
  const device = await chooseDevice(llama, settings);

  await llama.loadModel(parts.length).catch(async (error: ModelError) => {
    if (isOutOfMemory(error)) throw doesNotFit(fileName, device, "Use a smaller model.", error);
    if (!GPU_FAULT.test(error.message)) await files.evict();
    throw files.failure ?? cannotLoad(fileName, error);
  });
  const session = await createSession(llama, device, settings.contextLength).catch((error: ModelError) => {
    const advice = "Use a shorter context or a smaller model.";
    throw isOutOfMemory(error) ? doesNotFit(fileName, device, advice, error) : cannotLoad(fileName, error);
  });
  files.reportLoaded();

  const info = {
    name: llama.metadata("general.name") || fileName,
    description: llama.description,
    contextLength: session.contextLength,
    embeddingLength: llama.embeddingLength,
    canGenerate: session.canGenerate,
    hasChatTemplate: templateOf(llama) !== undefined,
    heapBytes: llama.heapBytes,
  };
  return { session, device, info };
}

async function createSession(llama: Llama, device: Device, wantedLength: number | undefined): Promise<Session> {
  const property = (key: string) => llama.metadata(`${llama.metadata("general.architecture")}.${key}`);
  const pooling = POOLINGS[Number(property("pooling_type"))] ?? "none";
  const isCausal = property("attention.causal") !== "false" && !llama.hasEncoder;
  const canGenerate = isCausal && (pooling === "none" || pooling === "last");

  const trained = llama.trainedLength || DEFAULT_CONTEXT_LENGTH;
  // An encoder's table of positions ends at its trained length.
  const contextLength = Math.min(
    wantedLength ?? Math.min(trained, DEFAULT_CONTEXT_LENGTH),
    canGenerate ? Infinity : trained,
  );
  // Any other model must see a whole text at once.
  const batch = !canGenerate ? contextLength : Math.min(contextLength, device.name === "CPU" ? CPU_BATCH : GPU_BATCH);
  const embeddingBatch = canGenerate ? Math.min(batch, EMBEDDING_BATCH) : batch;
  // ggml would let the size of a layer's KV cache, or of the attention mask, wrap around at 32 bits.
  if (contextLength * Math.max(2 * llama.embeddingLength, 4 * batch) >= 2 ** 32) {
    throw new ModelError("out-of-memory", `a context of ${contextLength} tokens needs tensors of 4 GiB or more`);
  }
  await llama.createContext(contextLength, batch, embeddingBatch);
  return { llama, contextLength, batch, embeddingBatch, pooling, canGenerate, cached: [] };
}

/** ggml aborts on some failed allocations, which then have the code "failed". */
function isOutOfMemory({ code, message }: ModelError): boolean {
  return code === "out-of-memory" || OUT_OF_MEMORY.test(message);
}

function doesNotFit(name: string, device: Device, advice: string, cause: ModelError): ModelError {
  const memory = device.name === "CPU" ? "WebAssembly's heap of 2 GiB" : `the memory of ${device.name}`;
  return new ModelError("out-of-memory", `${name} does not fit in ${memory}. ${advice} (${cause.message})`);
}

function cannotLoad(name: string, { message }: ModelError): ModelError {
  if (GPU_FAULT.test(message)) return new ModelError("failed", `The GPU failed while loading ${name}: ${message}`);
  const isShort = /not within the file bounds|failed to read|end of file|exceeds remaining/.test(message);
  const summary = isShort ? `${name} is cut short or damaged` : `llama.cpp cannot load ${name}`;
  return new ModelError("bad-model", `${summary}: ${message}`);
}
