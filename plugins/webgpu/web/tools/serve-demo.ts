/** Serves the demo. Arguments: the package's folder, the port, and the files of a model to offer. */

import { basename } from "node:path";
import { file, filesIn, serve } from "./server.ts";

const [folder = "", port, ...models] = process.argv.slice(2);
const address = (model: string) => `models/${encodeURIComponent(basename(model))}`;
const routes = filesIn(folder);
for (const model of models) routes.set(`/${address(model)}`, file(model));

const { origin } = await serve(routes, Number(port)).catch((error: Error) => {
  console.error(`ci/web/demo: ${error.message}. Choose another port with --port.`);
  process.exit(1);
});
const query = models[0] ? `?model=${address(models[0]).replaceAll("%", "%25")}` : "";
console.log(`The demo is at ${origin}/${query}\nPress Ctrl+C to stop.`);
