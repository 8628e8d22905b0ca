/** Models, and what native llama.cpp of the same release makes of them on the CPU. */

import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

export const project = resolve(import.meta.dirname, "../../../..");

export function run(program: string, args: string[], cwd = project): string {
  return execFileSync(program, args, { cwd, encoding: "utf8", stdio: ["ignore", "pipe", "pipe"], maxBuffer: Infinity });
}

const scratch = mkdtempSync(join(tmpdir(), "ggml-host-web-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

export function scratchFolder(): string {
  return mkdtempSync(`${scratch}/`);
}

export function modelFile(name: string, type: string): string {
  return run("ci/model", [name, type]).trim();
}

function llama(tool: string, args: string[]): string {
  return run(join(run("ci/stage", ["0.29.0", "llama", "tools"]).trim(), "bin", `llama-${tool}`), args);
}

/** llama.cpp's tools print from a thread that they do not wait for, so on a busy machine their output can be cut off. */
function wholeOutput(tool: string, args: string[], ending: string): string {
  for (let attempt = 0; attempt < 10; attempt++) {
    const output = llama(tool, args);
    if (output.endsWith(ending)) return output;
  }
  throw new Error(`the output of llama-${tool} never ended with ${JSON.stringify(ending)}`);
}

export function nativeCompletion(model: string, prompt: string, tokens: number): string {
  const greedy = ["--temp", "0", "-c", "256", "-no-cnv", "--no-display-prompt", "--no-escape"];
  // It ends its output with two line breaks of its own.
  return wholeOutput("completion", ["-m", model, "-p", prompt, "-n", `${tokens}`, ...greedy], "\n\n").slice(0, -2);
}

export function nativeEmbedding(model: string, text: string): number[] {
  const format = ["--pooling", "mean", "-c", "256", "--embd-output-format", "array"];
  return JSON.parse(wholeOutput("embedding", ["-m", model, "-p", text, ...format], "]]\n\n"))[0];
}

/** Splits a model with llama-gguf-split, and returns the files in order. */
export function split(model: string): string[] {
  const folder = scratchFolder();
  llama("gguf-split", ["--split-max-tensors", "16", model, join(folder, "split")]);
  return readdirSync(folder)
    .sort()
    .map((name) => join(folder, name));
}
