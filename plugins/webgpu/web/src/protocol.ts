/** The messages between the page and a model's worker. */

import type { ErrorCode } from "./errors.js";
import type { Device, LogLevel, Message, ModelInfo, Progress, Stats } from "./types.js";

/** One file of a model: a Blob, or an absolute URL. */
export interface Part {
  name: string;
  source: Blob | string;
}

export interface LoadSettings {
  contextLength: number | undefined;
  cache: boolean;
  gpu: boolean;
  softwareAdapter: boolean;
}

export interface Sampling {
  maxTokens: number;
  temperature: number;
  topK: number;
  topP: number;
  seed: number;
}

/** What each call takes, reports while it runs, and returns. */
export interface Calls {
  load: {
    input: { parts: Part[]; settings: LoadSettings };
    update: Progress;
    result: { device: Device; info: ModelInfo };
  };
  generate: {
    input: { prompt: string | Message[]; sampling: Sampling };
    update: { text: string; stats: Stats };
    result: Stats;
  };
  embed: { input: string; update: never; result: Float32Array };
}

export type Call = { [Kind in keyof Calls]: { kind: Kind; id: number; input: Calls[Kind]["input"] } }[keyof Calls];
export type Request = Call | { kind: "stop"; id: number };

export type Reply =
  | { kind: "update" | "result"; id: number; value: unknown }
  | { kind: "error"; id: number; code: ErrorCode; message: string }
  | { kind: "log"; line: string; level: LogLevel };
