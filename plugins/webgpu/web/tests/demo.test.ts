/** The demo page, served by its documented command and driven as a person would. */

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { after, test } from "node:test";
import type { Page } from "playwright-core";
import { newPage } from "./browser.ts";
import { modelFile, project } from "./native.ts";

const demo = spawn("ci/web/demo", ["--port", "0"], { cwd: project, stdio: ["ignore", "pipe", "inherit"] });
after(() => demo.kill());
const [announcement] = await Promise.race([once(demo.stdout, "data"), once(demo, "exit")]);
const address =
  /http:\/\/127\.0\.0\.1:\S+/.exec(`${announcement}`)?.[0] ?? assert.fail(`ci/web/demo gave ${announcement}`);

const button = (page: Page, name: string) => page.getByRole("button", { name, exact: true });
const lastReply = (page: Page) => page.getByRole("article", { name: "The model" }).last();

async function say(page: Page, message: string): Promise<void> {
  await page.keyboard.type(message);
  await page.keyboard.press("Enter");
}

async function fixTheSeed(page: Page): Promise<void> {
  await page.evaluate(() => {
    Math.random = () => 0.5;
  });
}

async function screenshot(page: Page, name: string): Promise<void> {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`) });
}

async function assertFitsTheWidth(page: Page): Promise<void> {
  const overflowing = await page.evaluate(() =>
    Array.from(document.querySelectorAll("body *"))
      .filter((element) => element.getBoundingClientRect().right > innerWidth)
      .map(({ outerHTML }) => outerHTML),
  );
  assert.deepEqual(overflowing, []);
}

test("by keyboard alone: load, chat, stop and start again", async (t) => {
  const page = await newPage(t);
  await page.setViewportSize({ width: 820, height: 600 });
  await page.goto(address);
  await screenshot(page, "picker");
  await page.keyboard.press("Enter");
  await page.getByRole("progressbar", { name: /Downloading|Loading the model/ }).waitFor();
  await page.getByText(/MB of 144\.\d MB/).waitFor();
  await page.locator("#device").waitFor();
  assert.match((await page.locator("#device").textContent()) ?? "", /^CPU .*only a software adapter/);

  await fixTheSeed(page);
  await say(page, "What is the capital of France?");
  await lastReply(page).getByText(/Paris/).waitFor();
  await button(page, "Send").waitFor();

  await say(page, "Write a long story about the sea.");
  await lastReply(page)
    .getByText(/^[4-9]\d tokens · [\d.]+ tokens\/s$/)
    .waitFor();
  await screenshot(page, "chat");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await lastReply(page)
    .getByText(/stopped$/)
    .waitFor();
  const stopped = await lastReply(page).textContent();
  await page.waitForTimeout(3000);
  assert.equal(await lastReply(page).textContent(), stopped);

  for (let step = 0; step < 3; step++) await page.keyboard.press("Shift+Tab");
  await page.keyboard.press("Enter");
  assert.equal(await page.getByRole("article").count(), 0);
  assert.equal(await page.evaluate(() => document.activeElement?.id), "prompt");
});

// SmolLM2 would take the software adapter minutes for one reply.
test("on WebGPU: a small model streams, and stops", async (t) => {
  const page = await newPage(t);
  await page.goto(address);
  await page.getByText("Options").click();
  await page.getByLabel(/Allow a software/).check();
  await page.locator("#files").setInputFiles(modelFile("small-llama", "Q8_0"));
  await page.locator("#device").waitFor();
  assert.equal(await page.locator("#device-name").textContent(), "WebGPU0");

  await fixTheSeed(page);
  await say(page, "one");
  await lastReply(page)
    .getByText(/tokens\/s$/)
    .waitFor();
  await button(page, "Stop").click();
  await lastReply(page)
    .getByText(/stopped$/)
    .waitFor();
});

test("at a phone's width, on the CPU: a bad file, then a good one, and markup that stays text", async (t) => {
  const page = await newPage(t, { adapter: false });
  await page.setViewportSize({ width: 320, height: 640 });
  await page.goto(address);
  const dataTransfer = await page.evaluateHandle(() => {
    const transfer = new DataTransfer();
    transfer.items.add(new File(["not a model"], "<img src=x>.gguf"));
    return transfer;
  });
  await page.dispatchEvent("body", "drop", { dataTransfer });
  await page.getByRole("alert").getByText("<img src=x>.gguf is not a GGUF model").waitFor();
  await assertFitsTheWidth(page);
  await screenshot(page, "phone-error");

  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), button(page, "Choose files").click()]);
  await chooser.setFiles(modelFile("smollm2-chat", "Q8_0"));
  await page.locator("#device").waitFor();
  assert.match((await page.locator("#device").textContent()) ?? "", /^CPU .*no adapter/);
  assert.equal(await page.getByRole("alert").count(), 0);

  await fixTheSeed(page);
  await say(page, "Write an HTML page with <h1>Hello</h1> in it.");
  await lastReply(page).getByText(/<\w+>/).waitFor();
  await page.keyboard.press("Escape");
  await button(page, "Send").waitFor();
  assert.equal(await page.locator("#transcript .text *").count(), 0);
  await assertFitsTheWidth(page);
  await screenshot(page, "phone-chat");

  await button(page, "Change model").click();
  await button(page, "Choose files").waitFor();
});
