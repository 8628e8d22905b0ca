/** Runs the command and parses its JSON. */

import { execFile } from "node:child_process";
import { commandPath, unsupportedLibc } from "./paths.js";
import type { Device, Listing, Report } from "./report.js";

/** The command gave no report. The message is its own. */
export class CommandError extends Error {
  override name = "CommandError";
  /** 1 for a failure, 2 for a wrong argument, or `null` if a signal killed it. */
  readonly status: number | null;

  constructor(message: string, status: number | null) {
    super(message);
    this.status = status;
  }
}

export interface DevicesOptions {
  /** Folders to search instead of the default places. */
  paths?: readonly string[];
  /** Further plugins to load. */
  plugins?: readonly string[];
}

export interface DoctorOptions {
  /** A GGUF file, or the name of an Ollama model. */
  model?: string;
}

/** The devices, best first, as `ggml-host --list-devices` finds them. */
export async function devices({ paths = [], plugins = [] }: DevicesOptions = {}): Promise<Device[]> {
  const listing = await report<Listing>(["--list-devices", ...options("path", paths), ...options("plugin", plugins)]);
  return listing.devices;
}

/**
 * The report of `ggml-host doctor` on an application's program or folder, or else on our own loader. Problems that the
 * report describes do not reject the promise.
 */
export async function doctor(app?: string, { model }: DoctorOptions = {}): Promise<Report> {
  const words = ["doctor", ...options("model", model === undefined ? [] : [model])];
  if (app !== undefined) {
    // The usual `--` would make `doctor` run the application.
    words.push(app.startsWith("-") ? `./${app}` : app);
  }
  return report<Report>(words);
}

export function startError(command: string, cause: Error): Error {
  return unsupportedLibc() ?? new Error(`cannot start ${command}: ${cause.message}. Reinstall the package.`, { cause });
}

function options(name: string, values: readonly string[]): string[] {
  if (!Array.isArray(values)) {
    throw new TypeError(`${name}s must be an array, such as [${JSON.stringify(values)}]`);
  }
  return values.map((value) => `--${name}=${value}`);
}

function report<T>(words: string[]): Promise<T> {
  const command = commandPath();
  return new Promise((resolve, reject) => {
    execFile(command, [...words, "--json"], { maxBuffer: Infinity, windowsHide: true }, (error, stdout, stderr) => {
      if (typeof error?.code === "string") {
        return reject(startError(command, error));
      }
      try {
        resolve(JSON.parse(stdout));
      } catch {
        const status = error ? (error.code ?? null) : 0;
        const silence = `ggml-host ended with ${error?.signal ?? `status ${status}`} and gave no report`;
        reject(new CommandError(stderr.trim() || silence, status));
      }
    });
  });
}
