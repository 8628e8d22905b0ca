/** Real models on WebGPU, against native llama.cpp. */

import assert from "node:assert/strict";
import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { packageFolder, Site } from "./browser.ts";
import { modelFile, nativeCompletion } from "./native.ts";

const site = await Site.start();

for (const type of ["Q8_0", "Q4_K_M"]) {
  test(`SmolLM2 in ${type} gives the native CPU's greedy tokens, with every layer on WebGPU and no F16`, async (t) => {
    // A token takes the software adapter about 20 seconds.
    const [file, prompt, maxTokens] = [modelFile("smollm2", type), "The three primary colors are red, blue, and", 3];
    const page = await site.packagePage(t);
    const { hasF16, device, text, stats, log } = await page.evaluate(
      async ({ url, prompt, maxTokens }) => {
        const log: string[] = [];
        const model = await web.load(url, {
          softwareAdapter: true,
          contextLength: 256,
          onLog: (line) => log.push(line),
        });
        const generation = model.complete(prompt, { maxTokens, temperature: 0 });
        const text = await textOf(generation);
        const hasF16 = (await navigator.gpu.requestAdapter())?.features.has("shader-f16");
        return { hasF16, device: model.device, text, stats: generation.stats, log: log.join("\n") };
      },
      { url: site.offer(file), prompt, maxTokens },
    );
    t.diagnostic(`${device.description}: ${JSON.stringify(text)} ${JSON.stringify(stats)}`);
    assert.equal(hasF16, false);
    assert.equal(device.name, "WebGPU0");
    assert.match(log, /offloaded 31\/31 layers/);
    assert.doesNotMatch(log, /CPU\S* +(model|KV) buffer/);
    assert.match(log, /graph.*splits = 1\b(?! \/)/, "no operation falls back to the CPU");
    assert.equal(stats.tokens, maxTokens);
    assert.equal(text, nativeCompletion(file, prompt, maxTokens));
  });
}

test("loading the 1b model keeps the heap under 400 MB", async (t) => {
  const file = modelFile("1b", "Q4_K_M");
  const page = await site.packagePage(t);
  const { device, info } = await page.evaluate(async (url) => {
    const { device, info } = await web.load(url, { softwareAdapter: true });
    return { device, info };
  }, site.offer(file));
  t.diagnostic(`a heap of ${info.heapBytes} bytes for a file of ${statSync(file).size}`);
  assert.equal(device.name, "WebGPU0");
  assert.ok(info.heapBytes < 400e6);
});

test("the module and its JavaScript are under 2.9 MB with gzip", (t) => {
  const sizes = ["llama.wasm", "worker.js", "index.js"].map((name) => {
    const bytes = readFileSync(join(packageFolder, name));
    const size = gzipSync(bytes).length;
    t.diagnostic(`${name}: ${bytes.length} bytes, ${size} with gzip`);
    return size;
  });
  assert.ok(sizes.reduce((sum, size) => sum + size) < 2.9e6);
});
