/** The model's files as Blobs, which the module reads piece by piece. */

import { Cache } from "../cache.js";
import { ModelError, messageOf } from "../errors.js";
import type { Part } from "../protocol.js";
import type { Progress } from "../types.js";
import { download } from "./download.js";
import { checkMagic, checkSize, MAGIC_BYTES } from "./gguf.js";

/** Each read of a Blob is a round trip to the browser, and llama.cpp reads metadata a few bytes at a time. */
const SMALLEST_PIECE = 256 << 10;
const LARGEST_PIECE = 8 << 20;

export class ModelFiles {
  /** Why a read failed. The module learns only that it did. */
  failure: ModelError | undefined;
  readonly #parts: Part[];
  readonly #report: (progress: Progress) => void;
  readonly #blobs: Blob[] = [];
  #cache: Cache | undefined;
  #piece = { part: 0, offset: 0, bytes: new Uint8Array() };
  #bytesRead = 0;

  constructor(parts: Part[], report: (progress: Progress) => void) {
    this.#parts = parts;
    this.#report = report;
  }

  /** Downloads the files that are URLs, and checks that each is GGUF. */
  async open(useCache: boolean): Promise<void> {
    for (const [index, { name, source }] of this.#parts.entries()) {
      const blob = typeof source === "string" ? await this.#fetch(name, source, index, useCache) : source;
      this.#blobs.push(blob);
      checkMagic(name, await this.#slice(index, 0, MAGIC_BYTES));
      checkSize(name, blob.size);
    }
  }

  /** Removes the files from the cache, so that the next load downloads them again. */
  async evict(): Promise<void> {
    for (const { source } of this.#parts) {
      if (typeof source === "string") await this.#cache?.remove(source);
    }
  }

  get totalBytes(): number {
    return this.#blobs.reduce((sum, blob) => sum + blob.size, 0);
  }

  size(part: number): number {
    return this.#blobs[part]?.size ?? 0;
  }

  async read(part: number, offset: number, size: number): Promise<Uint8Array | undefined> {
    const last = this.#piece;
    if (part !== last.part || offset < last.offset || offset >= last.offset + last.bytes.length) {
      try {
        const wanted = Math.min(Math.max(size, SMALLEST_PIECE), LARGEST_PIECE);
        this.#piece = { part, offset, bytes: await this.#slice(part, offset, wanted) };
      } catch (error) {
        this.failure = error as ModelError;
        return undefined;
      }
    }
    const bytes = this.#piece.bytes.subarray(offset - this.#piece.offset).subarray(0, size);
    this.#bytesRead += bytes.length;
    // llama.cpp reads some bytes twice, so only `reportLoaded` can tell that the load is complete.
    if (this.#piece !== last) this.#reportLoad(Math.min(this.#bytesRead, this.totalBytes - 1), part);
    return bytes;
  }

  reportLoaded(): void {
    this.#reportLoad(this.totalBytes, this.#parts.length - 1);
  }

  #reportLoad(loaded: number, part: number): void {
    this.#report({ phase: "load", loaded, total: this.totalBytes, file: part + 1, files: this.#parts.length });
  }

  async #slice(part: number, offset: number, size: number): Promise<Uint8Array<ArrayBuffer>> {
    try {
      return new Uint8Array(await (this.#blobs[part] ?? new Blob()).slice(offset, offset + size).arrayBuffer());
    } catch (error) {
      throw new ModelError("bad-model", `Cannot read ${this.#parts[part]?.name}: ${messageOf(error)}`);
    }
  }

  async #fetch(name: string, url: string, index: number, useCache: boolean): Promise<Blob> {
    const place = { file: index + 1, files: this.#parts.length };
    const start = () =>
      download(name, url, (loaded, total) => this.#report({ phase: "download", loaded, total, ...place }));
    try {
      // The address of a blob: or data: URL is of no use to a later visit.
      if (useCache && url.startsWith("http")) {
        this.#cache ??= await Cache.open();
        if (this.#cache) return await this.#cache.file(url, start);
      }
      return await collect(await start());
    } catch (error) {
      throw error instanceof ModelError ? error : storageError(name, error);
    }
  }
}

/** `Response.blob` would replace the stream's own error with a general one. */
async function collect(stream: ReadableStream<Uint8Array<ArrayBuffer>>): Promise<Blob> {
  const { readable, writable } = new TransformStream<Uint8Array<ArrayBuffer>>();
  const [piped, blob] = await Promise.allSettled([stream.pipeTo(writable), new Response(readable).blob()]);
  if (piped.status === "rejected") throw piped.reason;
  if (blob.status === "rejected") throw blob.reason;
  return blob.value;
}

function storageError(name: string, error: unknown): ModelError {
  if (error instanceof DOMException && error.name === "QuotaExceededError") {
    const advice = "Remove stored models, free some disk space, or load it without the cache.";
    return new ModelError("storage-full", `The browser's storage is too full for ${name}. ${advice}`);
  }
  return new ModelError("download", `The browser cannot keep the download of ${name}: ${messageOf(error)}`);
}
