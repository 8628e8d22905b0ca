/** Headless Chromium, and a server on loopback with the built package. */

import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { after, type TestContext } from "node:test";
import type * as Package from "ggml-host-web";
import { chromium, type Page } from "playwright-core";
import { file, filesIn, type Routes, serve } from "../tools/server.ts";
import { scratchFolder } from "./native.ts";

declare global {
  /** These exist in a page that `Site.packagePage` has opened. */
  var web: typeof Package;
  var textOf: (generation: Package.Generation) => Promise<string>;
  var failureOf: (attempt: () => unknown) => Promise<{ name: string; code: string | undefined; message: string }>;
}

function setting(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`$${name} is not set. Run the tests with ci/web/test.`);
  return value;
}

export const packageFolder = setting("WEB_PACKAGE");

/** A name for our own server that the browser does not take for localhost, and so not for secure. */
export const INSECURE_HOST = "insecure.test";

export interface BrowserOptions {
  /** With false, the browser has WebGPU's API but gives no adapter. */
  adapter?: boolean;
}

/** A page in a new browser with an empty profile on disk. It closes when the test ends. */
export async function newPage(test: TestContext, { adapter = true }: BrowserOptions = {}): Promise<Page> {
  const context = await chromium.launchPersistentContext(scratchFolder(), {
    executablePath: setting("CHROMIUM"),
    args: [
      "--disable-quic",
      `--host-resolver-rules=MAP ${INSECURE_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`,
      // The software adapter is chosen even on a machine with a GPU, so that every machine tests the same.
      ...(adapter ? ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"] : ["--disable-gpu"]),
    ],
  });
  test.after(() => context.close());
  context.setDefaultTimeout(600_000);
  const page = await context.newPage();
  page.on("pageerror", (error) => test.assert.fail(`the page did not catch: ${error.stack}`));
  return page;
}

export class Site {
  readonly origin: string;
  readonly routes: Routes;
  /** The path of every request so far. */
  readonly requests: string[] = [];

  private constructor(origin: string, routes: Routes) {
    this.origin = origin;
    this.routes = routes;
  }

  /** Serves a folder until the tests of the file have ended. */
  static async start(folder = packageFolder): Promise<Site> {
    const routes = filesIn(folder);
    routes.set("/blank", (_, response) =>
      response.setHeader("Content-Type", "text/html").end('<link rel="icon" href="data:,">'),
    );
    const { server, origin } = await serve(routes);
    const site = new Site(origin, routes);
    server.on("request", ({ url = "" }) => site.requests.push(url));
    after(() => server.close().closeAllConnections());
    return site;
  }

  /** Serves a file, and returns its address. */
  offer(path: string): string {
    this.routes.set(`/models/${basename(path)}`, file(path));
    return `/models/${basename(path)}`;
  }

  /** An empty page that has imported the package. */
  async packagePage(test: TestContext, options?: BrowserOptions): Promise<Page> {
    const page = await newPage(test, options);
    await page.addInitScript(defineHelpers);
    await this.visit(page);
    return page;
  }

  /** Until the test ends, the package's worker first runs this script. */
  prefixWorker(test: TestContext, script: string): void {
    const worker = join(packageFolder, "worker.js");
    test.after(() => this.routes.set("/worker.js", file(worker)));
    this.routes.set("/worker.js", (_, response) =>
      response.setHeader("Content-Type", "text/javascript").end(`${script};${readFileSync(worker)}`),
    );
  }

  async visit(page: Page, host = "127.0.0.1"): Promise<void> {
    await page.goto(`${this.origin.replace("127.0.0.1", host)}/blank`);
    await page.evaluate(async (url) => {
      globalThis.web = await import(url);
    }, "/index.js");
  }
}

function defineHelpers(): void {
  globalThis.textOf = async (generation) => {
    let text = "";
    for await (const piece of generation) text += piece;
    return text;
  };
  globalThis.failureOf = async (attempt) => {
    try {
      await attempt();
    } catch (error) {
      const { name, code, message } = error as Package.ModelError;
      return { name, code, message };
    }
    throw new Error(`this did not fail: ${attempt}`);
  };
}
