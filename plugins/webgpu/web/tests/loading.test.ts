/** Where a model comes from, which device it gets, and each way in which loading fails. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import type { RequestListener } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import type { LoadOptions, Progress } from "ggml-host-web";
import type { Page } from "playwright-core";
import { file } from "../tools/server.ts";
import { INSECURE_HOST, packageFolder, Site } from "./browser.ts";
import { modelFile, split } from "./native.ts";

const site = await Site.start();
const smallFile = modelFile("small-llama", "Q8_0");
const small = site.offer(smallFile);
const bytes = readFileSync(smallFile);
const half = bytes.subarray(0, bytes.length / 2);

/** Loads a model, and generates a little. With `asFiles`, the page first turns the URLs into Files. */
function tryOut(page: Page, urls: string | string[], options: LoadOptions = {}, asFiles = false) {
  return page.evaluate(
    async ({ urls, options, asFiles }) => {
      const toFile = async (url: string) => new File([await (await fetch(url)).blob()], url.split("/").at(-1) ?? "");
      const source = asFiles ? await Promise.all([urls].flat().map(toFile)) : urls;
      const progress: Progress[] = [];
      const model = await web.load(source, { ...options, onProgress: (report) => progress.push(report) });
      const text = await textOf(model.complete("one two", { temperature: 0, maxTokens: 8 }));
      model.free();
      return { device: model.device, progress, text };
    },
    { urls, options, asFiles },
  );
}

async function assertFails(page: Page, url: string | string[], expected: RegExp, options: LoadOptions = {}) {
  const { code, message } = await page.evaluate(({ url, options }) => failureOf(() => web.load(url, options)), {
    url,
    options,
  });
  assert.match(`${code}: ${message}`, expected);
}

function requestsFor(path: string): number {
  return site.requests.filter((request) => request === path).length;
}

test("a download reports progress, fetches nothing else, and is kept until the cache is cleared", async (t) => {
  site.requests.length = 0;
  const page = await site.packagePage(t);
  const { progress, text } = await tryOut(page, small);
  assert.deepEqual(site.requests.toSorted(), ["/blank", "/index.js", "/llama.wasm", small, "/worker.js"]);
  assert.equal(await page.evaluate(() => crossOriginIsolated), false);
  for (const phase of ["download", "load"]) {
    const reports = progress.filter((report) => report.phase === phase);
    const counts = reports.map(({ loaded }) => loaded);
    assert.ok(counts.length > 1);
    assert.deepEqual(
      counts,
      counts.toSorted((a, b) => a - b),
    );
    assert.deepEqual(reports.at(-1), { phase, loaded: bytes.length, total: bytes.length, file: 1, files: 1 });
  }

  await site.visit(page);
  assert.equal((await tryOut(page, small)).text, text);
  assert.equal(requestsFor(small), 1);
  assert.equal((await tryOut(page, small, { cache: false })).text, text);
  assert.equal(requestsFor(small), 2);
  await page.evaluate(() => web.clearCache());
  await Promise.all([tryOut(page, small), tryOut(page, small)]);
  assert.equal(requestsFor(small), 3);
});

test("a File, a split model's URL and its Files in any order give the same text", async (t) => {
  const page = await site.packagePage(t);
  const parts = split(smallFile).map((part) => site.offer(part));
  const options = { softwareAdapter: true };
  assert.equal(parts.length, 3);
  const { text, device } = await tryOut(page, small, options, true);
  assert.equal(device.name, "WebGPU0");
  assert.equal((await tryOut(page, parts[0] ?? "", options)).text, text);
  assert.equal((await tryOut(page, parts.toReversed(), options, true)).text, text);
  await assertFails(page, parts.slice(0, 2), /^bad-model: .*given: 2 splits, but expected 3/);
});

test("without a usable GPU it takes the CPU, and says why", async (t) => {
  const assertCpu = async (page: Page, reason: RegExp) => {
    const { device, text } = await tryOut(page, small);
    assert.equal(device.name, "CPU");
    assert.match(device.reason ?? "", reason);
    assert.notEqual(text, "");
  };
  await assertCpu(await site.packagePage(t), /only a software adapter \(.*swiftshader/i);
  const page = await site.packagePage(t, { adapter: false });
  await assertCpu(page, /gave no adapter/);

  // No flag removes the API from Chromium, so the worker's script does.
  site.prefixWorker(t, "delete WorkerNavigator.prototype.gpu");
  await assertCpu(page, /This browser has no WebGPU/);
  await site.visit(page, INSECURE_HOST);
  await assertCpu(page, /needs a page served over HTTPS/);
});

test("without JSPI it fails before it downloads anything", async (t) => {
  const page = await site.packagePage(t);
  await page.evaluate(() => Reflect.deleteProperty(WebAssembly, "Suspending"));
  site.requests.length = 0;
  await assertFails(page, small, /^unsupported-browser: .*JSPI/);
  assert.deepEqual(site.requests, []);
});

test("a bad download gives a clear error and is not kept, so the next load works", async (t) => {
  const unknown = Buffer.from(bytes.toString("latin1").replace("llama", "lemur"), "latin1");
  const faults: [RequestListener, RegExp][] = [
    [(_, response) => response.writeHead(404).end(), /^download: .*answered 404/],
    [(request) => request.socket.destroy(), /^download: Cannot download .*Check the address/],
    [
      (_, response) => response.end("<!doctype html>"),
      /^not-gguf: flaky.gguf is not a GGUF model: it looks like a web page/,
    ],
    [(_, response) => response.end(), /^not-gguf: .*it is empty/],
    [
      (_, response) => response.setHeader("Content-Length", bytes.length).write(half, () => response.socket?.end()),
      new RegExp(`^download: The download of flaky.gguf was cut short after \\d+ of ${bytes.length} bytes`),
    ],
    [(_, response) => response.end(half), /^bad-model: flaky.gguf is cut short or damaged/],
    [(_, response) => response.end(bytes.subarray(0, 100)), /^bad-model: flaky.gguf is cut short or damaged/],
    [(_, response) => response.end(unknown), /^bad-model: .*unknown model architecture: 'lemur'/],
    [(_, response) => response.setHeader("Content-Length", 5e9).write(half), /^out-of-memory: .*must be under 4 GiB/],
  ];
  const page = await site.packagePage(t);
  for (const [fault, expected] of faults) {
    site.routes.set("/flaky.gguf", fault);
    for (const cache of [true, false]) await assertFails(page, "/flaky.gguf", expected, { cache });
  }
  site.routes.set("/flaky.gguf", file(smallFile));
  assert.notEqual((await tryOut(page, "/flaky.gguf")).text, "");
});

test("a full storage gives a clear error, and the next load works", async (t) => {
  const page = await site.packagePage(t);
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("Storage.overrideQuotaForOrigin", { origin: site.origin, quotaSize: half.length });
  await assertFails(page, small, /^storage-full: The browser's storage is too full/);
  const { text } = await tryOut(page, small, { cache: false });
  await devtools.send("Storage.overrideQuotaForOrigin", { origin: site.origin });
  assert.equal((await tryOut(page, small)).text, text);
});

test("a model that does not fit gives a clear error, and the next load works", async (t) => {
  const page = await site.packagePage(t);
  const contextLength = 1_500_000;
  await assertFails(page, small, /^out-of-memory: .*does not fit in WebAssembly's heap.*allocate/, { contextLength });
  await assertFails(page, small, /^out-of-memory: .*tensors of 4 GiB or more/, { contextLength: 2 ** 30 });
  // This model has little KV cache, but its attention mask is larger than the adapter's largest buffer.
  const hybrid = site.offer(modelFile("small-qwen35", "F16"));
  const onGpu = { contextLength, softwareAdapter: true };
  await assertFails(page, hybrid, /^out-of-memory: .*does not fit in the memory of WebGPU0.*allocate/, onGpu);
  assert.equal((await tryOut(page, small, { softwareAdapter: true })).device.name, "WebGPU0");
});

test("a signal cancels a download, and the next load works", async (t) => {
  const page = await site.packagePage(t);
  site.routes.set("/stalled.gguf", (_, response) => response.setHeader("Content-Length", bytes.length).write(half));
  const { name } = await page.evaluate(() => {
    const cancel = new AbortController();
    const onProgress = ({ loaded }: Progress) => loaded === 0 && setTimeout(() => cancel.abort(), 300);
    return failureOf(() => web.load("/stalled.gguf", { signal: cancel.signal, onProgress }));
  });
  assert.equal(name, "AbortError");
  site.routes.set("/stalled.gguf", file(smallFile));
  assert.notEqual((await tryOut(page, "/stalled.gguf")).text, "");
});

test("a wrong argument or a missing file of the package is named", async (t) => {
  const page = await site.packagePage(t);
  await assertFails(page, [], /the model must be a URL, a File or a Blob/);
  await assertFails(page, small, /contextLength must be a whole number, not 1.5/, { contextLength: 1.5 });
  for (const name of ["llama.wasm", "worker.js"]) {
    t.after(() => site.routes.set(`/${name}`, file(join(packageFolder, name))));
    site.routes.delete(`/${name}`);
    await assertFails(page, small, new RegExp(`^failed: .*${name}`));
  }
});

test("a lost GPU fails the text instead of spoiling it, and the next load works", async (t) => {
  site.prefixWorker(
    t,
    `const { requestDevice } = GPUAdapter.prototype;
     GPUAdapter.prototype.requestDevice = async function (descriptor) {
       const device = await requestDevice.call(this, descriptor);
       globalThis.loss = Object.assign(new BroadcastChannel("lose"), { onmessage: () => device.destroy() });
       return device;
     }`,
  );
  const page = await site.packagePage(t);
  const { written, failures } = await page.evaluate(async (url) => {
    const model = await web.load(url, { softwareAdapter: true });
    let written = "";
    const interrupted = await failureOf(async () => {
      for await (const piece of model.complete("one two", { temperature: 0 })) {
        written += piece;
        new BroadcastChannel("lose").postMessage(null);
      }
    });
    return { written, failures: [interrupted, await failureOf(() => model.embed("one"))] };
  }, small);
  for (const { code, message } of failures) assert.match(`${code}: ${message}`, /^failed: WebGPU0: /);
  const { text } = await tryOut(page, small, { softwareAdapter: true });
  assert.ok(written && (text.startsWith(written) || written.startsWith(text)), `${written} is not of ${text}`);
});
