/** A static server on loopback, for the demo and the tests. It sends no headers beyond a file's type and size. */

import { once } from "node:events";
import { createReadStream, readdirSync, statSync } from "node:fs";
import { createServer, type RequestListener, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { extname, join } from "node:path";
import { pipeline } from "node:stream";

const TYPES: Record<string, string> = {
  ".html": "text/html; charset=utf-8",
  ".css": "text/css",
  ".js": "text/javascript",
  ".mjs": "text/javascript",
  ".wasm": "application/wasm",
};

/** Answers by exact path. Nothing else is served, so no request can name another file. */
export type Routes = Map<string, RequestListener>;

export function file(path: string): RequestListener {
  return (_, response) => {
    const size = statSync(path, { throwIfNoEntry: false })?.size;
    if (size === undefined) return void response.writeHead(404).end();
    response.writeHead(200, {
      "Content-Type": TYPES[extname(path)] ?? "application/octet-stream",
      "Content-Length": size,
    });
    // A browser that cancels a download closes the connection, which is no error of ours.
    pipeline(createReadStream(path), response, () => {});
  };
}

export function filesIn(folder: string): Routes {
  const files = readdirSync(folder, { withFileTypes: true }).filter((entry) => entry.isFile());
  const routes: Routes = new Map(files.map(({ name }) => [`/${name}`, file(join(folder, name))]));
  return routes.set("/", file(join(folder, "index.html")));
}

export async function serve(routes: Routes, port = 0): Promise<{ server: Server; origin: string }> {
  const server = createServer((request, response) => {
    const route = routes.get(request.url?.split("?")[0] ?? "");
    if (route) route(request, response);
    else response.writeHead(404).end();
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  return { server, origin: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}
