/** Fetches and starts llama.wasm. Emscripten's own loader would abort on a missing file without naming it. */

import createModule, { type Host, type Module } from "llama-module";
import { ModelError, messageOf } from "../errors.js";

export async function instantiate(host: Host, printErr: (line: string) => void): Promise<Module> {
  // Bundlers find the file by this form of expression, and may rename it.
  const url = new URL("./llama.wasm", import.meta.url);
  try {
    const compiled = await compile(url);
    return await new Promise((resolve, reject) => {
      createModule({
        host,
        printErr,
        instantiateWasm: (imports, receive) => WebAssembly.instantiate(compiled, imports).then(receive).catch(reject),
      }).then(resolve, reject);
    });
  } catch (error) {
    throw new ModelError("failed", `Cannot start ${url}: ${messageOf(error)}`);
  }
}

async function compile(url: URL): Promise<WebAssembly.Module> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  // Streaming lets the browser cache the machine code, but it insists on a type that some servers do not know.
  const canStream = response.headers.get("Content-Type") === "application/wasm";
  return canStream ? WebAssembly.compileStreaming(response) : WebAssembly.compile(await response.arrayBuffer());
}
