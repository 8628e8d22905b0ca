/** Completion, chat and embeddings. Small models run on WebGPU, and SmolLM2 on the CPU, which is faster here. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { Site } from "./browser.ts";
import { modelFile, nativeCompletion, nativeEmbedding } from "./native.ts";

const site = await Site.start();
const small = site.offer(modelFile("small-llama", "Q8_0"));
const chatModel = modelFile("smollm2-chat", "Q8_0");

test("chat uses the model's template, and keeps earlier turns in the KV cache", async (t) => {
  const page = await site.packagePage(t);
  const { first, second } = await page.evaluate(async (url) => {
    const model = await web.load(url, { gpu: false });
    const messages = [{ role: "user", content: "What is the capital of France?" }];
    const reply = async () => {
      const generation = model.chat(messages, { temperature: 0, maxTokens: 7 });
      return { text: await textOf(generation), ...generation.stats };
    };
    const first = await reply();
    messages.push(
      { role: "assistant", content: first.text },
      { role: "user", content: "What is the capital of Italy?" },
    );
    return { first, second: await reply() };
  }, site.offer(chatModel));

  const system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face";
  const turns = [`system\n${system}<|im_end|>`, "user\nWhat is the capital of France?<|im_end|>", "assistant"];
  assert.equal(first.text, nativeCompletion(chatModel, turns.map((turn) => `<|im_start|>${turn}\n`).join(""), 7));
  assert.match(first.text, /Paris/);
  assert.match(second.text, /Rome/);
  assert.equal(first.cachedTokens, 0);
  assert.ok(second.cachedTokens >= first.promptTokens + 6, JSON.stringify(second));
});

test("a ChatML model chats without a template, and a character may span tokens", async (t) => {
  const page = await site.packagePage(t);
  const { reply, emoji, stats } = await page.evaluate(
    async (url) => {
      const model = await web.load(url, { gpu: false });
      const options = { temperature: 0, maxTokens: 10 };
      const reply = await textOf(model.chat([{ role: "user", content: "What is the capital of France?" }], options));
      const repeats = model.complete("🦀".repeat(8), options);
      return { reply, emoji: await textOf(repeats), stats: repeats.stats };
    },
    site.offer(modelFile("smollm2", "Q8_0")),
  );
  assert.match(reply, /Paris/);
  assert.match(emoji, /^🦀+$/u);
  assert.ok([...emoji].length < stats.tokens);
});

for (const gpu of [true, false]) {
  const device = gpu ? "WebGPU0" : "CPU";

  test(`on ${device}, a signal or leaving the loop stops the text, and the model is unharmed`, async (t) => {
    const page = await site.packagePage(t);
    const seen = await page.evaluate(
      async ({ url, gpu }) => {
        const model = await web.load(url, { gpu, softwareAdapter: true });
        const sample = () => textOf(model.complete("one two", { temperature: 0, maxTokens: 8 }));
        const before = await sample();

        const stop = new AbortController();
        const signalled = model.complete("three", { temperature: 0, signal: stop.signal });
        let pieces = 0;
        for await (const _ of signalled) if (++pieces === 2) stop.abort();
        const left = model.complete("four", { temperature: 0 });
        for await (const _ of left) break;
        const never = await textOf(model.complete("five", { signal: stop.signal }));

        const finishes = [signalled.stats.finish, left.stats.finish];
        return {
          device: model.device.name,
          pieces,
          finishes,
          never,
          before,
          after: await Promise.all([sample(), sample()]),
        };
      },
      { url: small, gpu },
    );
    const { before } = seen;
    assert.notEqual(before, "");
    assert.deepEqual(seen, {
      device,
      pieces: 2,
      finishes: ["stopped", "stopped"],
      never: "",
      before,
      after: [before, before],
    });
  });

  for (const architecture of ["bert", "llama"]) {
    test(`on ${device}, the embedding of a small ${architecture} is the native one`, async (t) => {
      // It has more tokens than one batch of a generating model.
      const [file, text] = [
        modelFile(`small-${architecture}`, "F16"),
        "the quick brown fox jumps over the lazy dog, twice.",
      ];
      const page = await site.packagePage(t);
      const { name, vector } = await page.evaluate(
        async ({ url, gpu, text }) => {
          const model = await web.load(url, { gpu, softwareAdapter: true, contextLength: 256 });
          await model.embed("something else");
          return { name: model.device.name, vector: Array.from(await model.embed(text)) };
        },
        { url: site.offer(file), gpu, text },
      );
      const native = nativeEmbedding(file, text);
      const distance = Math.hypot(...native.map((value, index) => value - (vector[index] ?? Number.NaN)));
      assert.deepEqual([name, vector.length], [device, native.length]);
      assert.ok(distance < 0.01, `the unit vectors are ${distance} apart`);
    });
  }
}

test("stopping frees the worker at once, and the page stays responsive meanwhile", async (t) => {
  const page = await site.packagePage(t);
  const { next, longestPause, promptSeconds } = await page.evaluate(async (url) => {
    const model = await web.load(url, { gpu: false });
    const ticks = [performance.now()];
    setInterval(() => ticks.push(performance.now()), 10);
    const prompt = `Count: ${Array.from({ length: 12 }, (_, index) => index + 1).join(", ")},`;
    const endless = model.complete(prompt, { temperature: 0 });
    for await (const _ of endless) break;
    // The cache tells how far the worker went on: it shares as much of this longer count as it had written.
    const next = model.complete(`${prompt} 13, 14, 15, 16, 17, 18, 19,`, { maxTokens: 0 });
    await textOf(next);
    const longestPause = Math.max(...ticks.slice(1).map((tick, index) => tick - (ticks[index] ?? 0)));
    return { next: next.stats.cachedTokens - endless.stats.promptTokens, longestPause, ...endless.stats };
  }, site.offer(chatModel));
  assert.ok(next >= 0 && next < 10, `the worker wrote ${next} more tokens`);
  assert.ok(longestPause < (1000 * promptSeconds) / 2, `the page paused for ${longestPause} ms of ${promptSeconds} s`);
});

test("a seed repeats a sample, and embedding in between changes nothing", async (t) => {
  const page = await site.packagePage(t);
  const [first, again, other] = await page.evaluate(async (url) => {
    const model = await web.load(url, { gpu: false });
    const texts = [];
    for (const seed of [1, 1, 2]) {
      texts.push(await textOf(model.complete("one", { seed, temperature: 1, maxTokens: 16 })));
      await model.embed("two");
    }
    return texts;
  }, small);
  assert.equal(again, first);
  assert.notEqual(other, first);
});

test("a recurrent model, which cannot rewind, repeats its text", async (t) => {
  const page = await site.packagePage(t);
  const [device, first, again] = await page.evaluate(
    async (url) => {
      const model = await web.load(url, { softwareAdapter: true, contextLength: 256 });
      const sample = () => textOf(model.complete("one two", { temperature: 0, maxTokens: 8 }));
      return [model.device.name, await sample(), await sample()];
    },
    site.offer(modelFile("small-qwen35", "F16")),
  );
  assert.equal(device, "WebGPU0");
  assert.ok(first);
  assert.equal(again, first);
});

test("a call that cannot work says why, and leaves the model usable", async (t) => {
  const page = await site.packagePage(t);
  const { failures, full } = await page.evaluate(
    async ({ small, bert }) => {
      const model = await web.load(small, { gpu: false, contextLength: 16 });
      const encoder = await web.load(bert, { gpu: false, contextLength: 16 });
      const attempts = [
        () => textOf(model.complete("a".repeat(20))),
        () => textOf(model.chat([{ role: "user", content: "hi" }])),
        () => textOf(encoder.complete("hi")),
        () => model.complete("hi", { maxTokens: -1 }),
        () => model.complete("hi", { temperature: Number.NaN }),
        () => model.chat([{ role: "user" } as never]),
        () => model.embed(7 as never),
      ];
      const failures = [];
      for (const attempt of attempts) failures.push(await failureOf(attempt));
      const full = model.complete("one two", { temperature: 0 });
      await textOf(full);
      const running = failureOf(() => model.embed("hi"));
      model.free();
      failures.push(await running, await failureOf(() => textOf(model.complete("hi"))));
      return { failures: failures.map(({ name, code, message }) => `${code ?? name}: ${message}`), full: full.stats };
    },
    { small, bert: site.offer(modelFile("small-bert", "F16")) },
  );
  assert.deepEqual(failures, [
    "too-long: The text has 22 tokens, but the context holds 16.",
    "unsupported-call: This model has no chat template. Use complete() instead.",
    "unsupported-call: This model gives only embeddings, not text.",
    "RangeError: maxTokens must be from 0 to 2147483647, not -1",
    "RangeError: temperature must be from 0 to 100, not NaN",
    "TypeError: messages[0].content must be a string, not undefined",
    "TypeError: text must be a string, not 7",
    "freed: The model has been freed. Load it again to use it.",
    "freed: The model has been freed. Load it again to use it.",
  ]);
  assert.deepEqual([full.finish, full.promptTokens + full.tokens], ["context-full", 17]);
});
