/** Fetches one file of a model as a stream that fails, rather than ends, if it is not whole or not GGUF. */

import { ModelError, messageOf } from "../errors.js";
import { checkMagic, checkSize, MAGIC_BYTES } from "./gguf.js";

type Bytes = Uint8Array<ArrayBuffer>;
type Report = (loaded: number, total: number | undefined) => void;

export async function download(name: string, url: string, report: Report): Promise<ReadableStream<Bytes>> {
  const response = await request(url);
  const total = declaredSize(response);
  checkSize(name, total ?? 0);
  const reader = (response.body ?? new Blob().stream()).getReader();
  const start: number[] = [];
  let loaded = 0;
  report(loaded, total);

  return new ReadableStream({
    async pull(controller) {
      const { done, value } = await reader.read().catch((error: unknown) => {
        const extent = total === undefined ? `${loaded}` : `${loaded} of ${total}`;
        const cause = messageOf(error);
        throw new ModelError("download", `The download of ${name} was cut short after ${extent} bytes (${cause}).`);
      });
      start.push(...(value?.subarray(0, MAGIC_BYTES - start.length) ?? []));
      if (done || start.length === MAGIC_BYTES) checkMagic(name, Uint8Array.from(start));
      if (done) {
        report(loaded, loaded);
        return controller.close();
      }
      loaded += value.length;
      checkSize(name, loaded);
      // Another origin's server may compress the file without letting us see that header.
      report(loaded, total !== undefined && loaded <= total ? total : undefined);
      controller.enqueue(value);
    },
    cancel: (reason) => reader.cancel(reason),
  });
}

async function request(url: string): Promise<Response> {
  // The HTTP cache would keep a second copy, and could serve a damaged one again.
  const response = await fetch(url, { cache: "no-store" }).catch((error: unknown) => {
    const advice = "Check the address and the connection. A server on another origin must allow it with CORS.";
    throw new ModelError("download", `Cannot download ${url} (${messageOf(error)}). ${advice}`);
  });
  if (!response.ok) {
    const status = `${response.status} ${response.statusText}`.trim();
    throw new ModelError("download", `Cannot download ${url}: the server answered ${status}.`);
  }
  return response;
}

function declaredSize({ headers }: Response): number | undefined {
  return headers.has("Content-Encoding") ? undefined : Number(headers.get("Content-Length")) || undefined;
}
