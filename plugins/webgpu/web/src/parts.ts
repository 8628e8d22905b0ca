/** Turns what the caller named into the list of the model's files, in order. */

import type { Part } from "./protocol.js";
import type { Source } from "./types.js";

/** The end of each name that llama-gguf-split gives, with the file's number and the number of files. */
const SPLIT = /-(\d{5})-of-(\d{5})\.gguf$/;

export function partsOf(source: Source): Part[] {
  const given = isSingle(source) ? [source] : Array.from(source ?? []);
  if (given.length === 0 || !given.every((one) => isSingle(one) && one !== "")) {
    throw new TypeError("the model must be a URL, a File or a Blob, or a list of them for a split model");
  }
  const parts = given.map(partOf);
  const [first] = parts;
  if (parts.length === 1 && typeof first?.source === "string") return withSiblings(new URL(first.source)).map(partOf);
  // A file picker gives files in any order.
  return parts.every(({ name }) => SPLIT.test(name)) ? parts.sort((a, b) => numberOf(a) - numberOf(b)) : parts;
}

function isSingle(source: unknown): source is string | URL | Blob {
  return typeof source === "string" || source instanceof URL || source instanceof Blob;
}

function partOf(source: string | URL | Blob): Part {
  if (source instanceof Blob) return { name: source instanceof File ? source.name : "the Blob", source };
  const base = globalThis.document?.baseURI ?? location.href;
  if (!URL.canParse(source, base)) throw new TypeError(`${JSON.stringify(source)} is not a URL`);
  const url = new URL(source, base);
  url.hash = "";
  return { name: url.pathname.split("/").at(-1) || url.host, source: url.href };
}

function numberOf({ name }: Part): number {
  return Number(SPLIT.exec(name)?.[1]);
}

function withSiblings(url: URL): URL[] {
  const count = SPLIT.exec(url.pathname)?.[2];
  if (!Number(count)) return [url];
  return Array.from({ length: Number(count) }, (_, index) => {
    const sibling = new URL(url);
    sibling.pathname = url.pathname.replace(SPLIT, `-${String(index + 1).padStart(5, "0")}-of-${count}.gguf`);
    return sibling;
  });
}
