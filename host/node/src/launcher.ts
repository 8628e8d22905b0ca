#!/usr/bin/env node
/** The `ggml-host` script. Node cannot become the native command, so it relays signals and the exit status. */

import { type ChildProcess, spawn } from "node:child_process";
import { readFileSync, realpathSync } from "node:fs";
import { constants } from "node:os";
import { delimiter, join } from "node:path";
import { startError } from "./command.js";
import { commandPath } from "./paths.js";

const RELAYED: NodeJS.Signals[] = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"];
const FROM_KEYBOARD: NodeJS.Signals[] = ["SIGINT", "SIGQUIT"];

function main(): void {
  const command = commandPath();
  let child: ChildProcess | undefined;
  // Listeners come first, so that no signal can end this process and leave the command running.
  for (const signal of process.platform === "win32" ? (["SIGINT", "SIGBREAK"] as const) : RELAYED) {
    process.on(signal, () => reachesTheCommandToo(signal) || child?.kill(signal));
  }
  child = spawn(command, process.argv.slice(2), { stdio: "inherit", argv0: staysOnPath() ? "ggml-host" : command });
  child.on("error", (error) => fail(startError(command, error)));
  child.on("exit", endAs);
}

/** A terminal signals its whole foreground group, and llama.cpp takes a second Ctrl-C for an order to quit at once. */
function reachesTheCommandToo(signal: NodeJS.Signals): boolean {
  return process.platform === "win32" || (FROM_KEYBOARD.includes(signal) && isInForeground());
}

function isInForeground(): boolean {
  const stat = readFileSync("/proc/self/stat", "latin1");
  const [_state, _parent, group, _session, _terminal, foreground] = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  return group === foreground;
}

function endAs(status: number | null, signal: NodeJS.Signals | null): void {
  if (signal === null) {
    process.exit(status ?? 1);
  }
  // Node has its own handling of some signals, such as SIGPIPE. Removing the last listener restores the system's.
  if (signal !== "SIGKILL") {
    process.on(signal, () => {}).removeAllListeners(signal);
  }
  process.kill(process.pid, signal);
  // The first process of a container survives that.
  process.exit(128 + constants.signals[signal]);
}

/** Whether the user can type `ggml-host` for this script. If not, the command's advice gives its whole path. */
function staysOnPath(): boolean {
  const { PATH = "", npm_execpath: runner } = process.env;
  const found = PATH.split(delimiter).flatMap((folder) => {
    try {
      return [realpathSync(join(folder, "ggml-host"))];
    } catch {
      return [];
    }
  });
  // npx and `npm run` put the script on PATH only while it runs.
  return runner === undefined && found[0] === __filename;
}

function fail(error: unknown): never {
  console.error(`ggml-host: ${error instanceof Error ? error.message : error}`);
  process.exit(1);
}

try {
  main();
} catch (error) {
  fail(error);
}
