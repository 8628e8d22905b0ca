/** Checks the caller's arguments, and fills in the defaults. */

import type { LoadSettings, Sampling } from "./protocol.js";
import type { GenerateOptions, LoadOptions, Message } from "./types.js";

const LARGEST_INT32 = 2 ** 31 - 1;
/** llama.cpp takes the next number, the largest of 32 bits, as a request for a random seed. */
const LARGEST_SEED = 2 ** 32 - 2;

export function loadSettings(options: LoadOptions): LoadSettings {
  const { contextLength, cache = true, gpu = true, softwareAdapter = false } = options;
  return {
    contextLength: contextLength === undefined ? undefined : integer("contextLength", contextLength, 1, LARGEST_INT32),
    cache: flag("cache", cache),
    gpu: flag("gpu", gpu),
    softwareAdapter: flag("softwareAdapter", softwareAdapter),
  };
}

export function sampling(options: GenerateOptions): Sampling {
  const { maxTokens = Infinity, temperature = 0.8, topK = 40, topP = 0.95 } = options;
  const { seed = Math.floor(Math.random() * LARGEST_SEED) } = options;
  return {
    maxTokens: maxTokens === Infinity ? maxTokens : integer("maxTokens", maxTokens, 0, LARGEST_INT32),
    temperature: number("temperature", temperature, 0, 100),
    topK: integer("topK", topK, 0, LARGEST_INT32),
    topP: number("topP", topP, 0, 1),
    seed: integer("seed", seed, 0, LARGEST_SEED),
  };
}

export function text(name: string, value: unknown): string {
  if (typeof value !== "string") throw new TypeError(`${name} must be a string, not ${shown(value)}`);
  return value;
}

/** Copies the messages, because a framework's reactive proxies cannot be sent to a worker. */
export function messages(list: readonly Message[]): Message[] {
  if (!Array.isArray(list) || list.length === 0) {
    throw new TypeError('messages must be an array of at least one message, such as { role: "user", content: "Hi" }');
  }
  return list.map((message: Partial<Message> | null, index) => ({
    role: text(`messages[${index}].role`, message?.role),
    content: text(`messages[${index}].content`, message?.content),
  }));
}

function flag(name: string, value: unknown): boolean {
  if (typeof value !== "boolean") throw new TypeError(`${name} must be true or false, not ${shown(value)}`);
  return value;
}

function number(name: string, value: unknown, least: number, most: number): number {
  if (typeof value !== "number") throw new TypeError(`${name} must be a number, not ${shown(value)}`);
  if (!(value >= least && value <= most))
    throw new RangeError(`${name} must be from ${least} to ${most}, not ${value}`);
  return value;
}

function integer(name: string, value: unknown, least: number, most: number): number {
  const checked = number(name, value, least, most);
  if (!Number.isInteger(checked)) throw new RangeError(`${name} must be a whole number, not ${checked}`);
  return checked;
}

function shown(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value);
  return typeof value === "object" && value !== null ? "an object" : String(value);
}
