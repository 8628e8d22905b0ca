/** What can be told of a file before llama.cpp reads it. */

import { ModelError } from "../errors.js";

const MAGIC = "GGUF";
export const MAGIC_BYTES = MAGIC.length;
/** llama.cpp keeps a file's size and offsets in a size_t, which has 32 bits here. */
const LARGEST_FILE = 2 ** 32 - 1;

export function checkMagic(name: string, start: Uint8Array): void {
  const text = String.fromCharCode(...start.subarray(0, MAGIC_BYTES));
  if (text === MAGIC) return;
  const hint =
    text === ""
      ? "it is empty"
      : text.startsWith("<")
        ? "it looks like a web page"
        : `it lacks "${MAGIC}" at its start`;
  throw new ModelError("not-gguf", `${name} is not a GGUF model: ${hint}.`);
}

export function checkSize(name: string, size: number): void {
  if (size > LARGEST_FILE) {
    const advice = "Split it with llama-gguf-split, or use a smaller model.";
    throw new ModelError("out-of-memory", `${name} does not fit: a file must be under 4 GiB. ${advice}`);
  }
}
