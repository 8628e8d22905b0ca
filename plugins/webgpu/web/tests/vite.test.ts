/** The packed package in a fresh Vite project, which runs the manual's first example. */

import assert from "node:assert/strict";
import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type TestContext, test } from "node:test";
import { build, createServer, preview } from "vite";
import { newPage, packageFolder } from "./browser.ts";
import { modelFile, project, run, scratchFolder } from "./native.ts";

const root = scratchFolder();
const settings = { root, logLevel: "warn", configFile: false } as const;
const loopback = { host: "127.0.0.1", port: 0 };

const { version } = JSON.parse(readFileSync(join(packageFolder, "package.json"), "utf8"));
const example = /```js\n(.*?)```/s.exec(readFileSync(join(project, "docs/browser.md"), "utf8"))?.[1];
assert.ok(example);
writeFileSync(join(root, "package.json"), '{ "private": true, "type": "module" }');
writeFileSync(join(root, "index.html"), '<!doctype html><script type="module" src="/main.ts"></script>');
writeFileSync(join(root, "main.ts"), example);
mkdirSync(join(root, "public"));
copyFileSync(modelFile("smollm2-chat", "Q8_0"), join(root, "public/model.gguf"));
run(
  "npm",
  ["install", "--offline", "--no-audit", join(packageFolder, `../packages/ggml-host-web-${version}.tgz`)],
  root,
);

async function assertAnswers(t: TestContext, url: string | undefined): Promise<void> {
  const page = await newPage(t);
  await page.goto(url ?? assert.fail("Vite gave no address"));
  await page.getByText("Paris").waitFor();
}

test("its types check the example", () => {
  const tsc = join(project, "host/node/node_modules/.bin/tsc");
  run(tsc, ["--noEmit", "--strict", "--target", "es2022", "--module", "nodenext", "main.ts"], root);
});

test("it runs under Vite's development server", async (t) => {
  const server = await (await createServer({ ...settings, server: loopback })).listen();
  t.after(() => server.close());
  await assertAnswers(t, server.resolvedUrls?.local[0]);
});

test("it runs in Vite's production build", async (t) => {
  await build(settings);
  const server = await preview({ ...settings, preview: loopback });
  t.after(() => server.close());
  await assertAnswers(t, server.resolvedUrls?.local[0]);
});
