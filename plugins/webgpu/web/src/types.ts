/** The types of the public API. */

/** A URL, a file, or the files of a split model. The URL of one file of a split model stands for all of them. */
export type Source = string | URL | Blob | ArrayLike<string | URL | Blob>;

export interface LoadOptions {
  /** Called while each file downloads, and then while the model loads onto its device. */
  onProgress?: (progress: Progress) => void;
  /** Called with each line of llama.cpp's log, for as long as the model lives. */
  onLog?: (line: string, level: LogLevel) => void;
  /** Cancels the load, which then rejects with the signal's reason. */
  signal?: AbortSignal;
  /** The most tokens that a prompt and its reply may have together. Default: the model's own, up to 4096. */
  contextLength?: number;
  /** Whether a download is kept in, and taken from, the browser's storage. Default: true. */
  cache?: boolean;
  /** Whether to use WebGPU where there is one. Default: true. */
  gpu?: boolean;
  /** Whether to accept a WebGPU adapter that runs on the CPU. It is slow, and meant for tests. Default: false. */
  softwareAdapter?: boolean;
}

export interface Progress {
  phase: "download" | "load";
  /** Bytes so far: of the current file in a download, and of the whole model in a load. */
  loaded: number;
  /** Bytes in all, unless the server does not say. */
  total: number | undefined;
  /** The file that is being read, counting from 1. */
  file: number;
  files: number;
}

export type LogLevel = "debug" | "info" | "warning" | "error";

export interface Device {
  /** "WebGPU0" or "CPU". */
  name: string;
  /** What the browser tells of the hardware. */
  description: string;
  /** Why the model is on the CPU. */
  reason?: string;
}

export interface ModelInfo {
  /** The name in the model's metadata, or else that of its file. */
  name: string;
  /** llama.cpp's summary: the architecture, size and weight type. */
  description: string;
  contextLength: number;
  embeddingLength: number;
  /** False for a model that only gives embeddings. */
  canGenerate: boolean;
  hasChatTemplate: boolean;
  /** The size of the WebAssembly heap after loading. A heap never shrinks, so this is also the peak. */
  heapBytes: number;
}

export interface GenerateOptions {
  /** Default: until the model ends its reply or the context is full. */
  maxTokens?: number;
  /** 0 always takes the likeliest token. Default: 0.8. */
  temperature?: number;
  /** Samples among this many of the likeliest tokens, or among all with 0. Default: 40. */
  topK?: number;
  /** Samples among the likeliest tokens that together have this probability. Default: 0.95. */
  topP?: number;
  /** Makes sampling repeatable on one device. Default: a random one. */
  seed?: number;
  /** Ends the stream early, without an error. */
  signal?: AbortSignal;
}

export interface Message {
  /** Usually "system", "user" or "assistant". */
  role: string;
  content: string;
}

/** Text as the model writes it. It starts when it is first read, and leaving the loop stops it. */
export interface Generation extends AsyncIterable<string> {
  /** Updated with each token. */
  readonly stats: Readonly<Stats>;
}

export interface Stats {
  promptTokens: number;
  /** How many of those were still in the KV cache from the call before. */
  cachedTokens: number;
  promptSeconds: number;
  /** How many tokens were generated. */
  tokens: number;
  /** Measured from the first generated token on, so it is 0 until the second. */
  tokensPerSecond: number;
  /** Why the stream ended, once it has. */
  finish?: "end" | "max-tokens" | "context-full" | "stopped" | "failed";
}
