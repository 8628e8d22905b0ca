/** Turns text into tokens that fit the context. */

import { ModelError } from "../errors.js";
import type { Session } from "./load.js";

export function tokensOf({ llama, contextLength }: Session, text: string): number[] {
  const tokens = llama.tokenize(text);
  if (tokens.length === 0) throw new ModelError("unsupported-call", "This model needs a text that is not empty.");
  if (tokens.length > contextLength) {
    throw new ModelError("too-long", `The text has ${tokens.length} tokens, but the context holds ${contextLength}.`);
  }
  return tokens;
}

export function* batchesOf(tokens: number[], size: number): Generator<number[]> {
  for (let start = 0; start < tokens.length; start += size) yield tokens.slice(start, start + size);
}
