/** Joins ggml's log into lines, and remembers the problems, because llama.cpp tells a failure's cause only there. */

import type { LogLevel } from "../types.js";

/** By ggml's numbers. The others continue the message before them. */
const LEVELS: Record<number, LogLevel> = { 1: "debug", 2: "info", 3: "warning", 4: "error" };

export class Log {
  readonly #forward: (line: string, level: LogLevel) => void;
  readonly #decoder = new TextDecoder();
  #problems: { line: string; level: LogLevel }[] = [];
  #level: LogLevel = "info";
  #unfinished = "";

  constructor(forward: (line: string, level: LogLevel) => void) {
    this.#forward = forward;
  }

  write(level: number, text: Uint8Array): void {
    this.#level = LEVELS[level] ?? this.#level;
    const lines = (this.#unfinished + this.#decoder.decode(text)).split("\n");
    this.#unfinished = lines.pop() ?? "";
    for (const line of lines) this.add(line, this.#level);
  }

  add(line: string, level: LogLevel): void {
    if (level === "warning" || level === "error") this.#problems.push({ line, level });
    this.#forward(line, level);
  }

  /** The lines of one level since the last `forget`, without the function or file that logged each. */
  recent(level: "warning" | "error"): string[] {
    const lines = this.#problems.filter((problem) => problem.level === level && problem.line.trim());
    return lines.map(({ line }) => line.replace(/^([a-z]+_\w+|\S+:\d+): /, "").trim());
  }

  forget(): void {
    this.#problems = [];
  }
}
