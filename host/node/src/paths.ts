/** Where the product's files are. They keep the archive's layout, by which they find each other. */

import { readdirSync } from "node:fs";
import { dirname, join } from "node:path";

const isWindows = process.platform === "win32";
// These are named like plugins, but the C library is none, and the bridge works only through `install --isolate`.
const NOT_PLUGINS = ["host", "bridge"];

interface Manifest {
  version: string;
  optionalDependencies: Record<string, string>;
}

/** The folder with `bin`, `include` and `lib`. Add it to `CMAKE_PREFIX_PATH` for `find_package(ggml-host)`. */
export function prefix(): string {
  const { version, optionalDependencies }: Manifest = require("../package.json");
  const name = `ggml-host-${process.platform}-${process.arch}`;
  if (!(name in optionalDependencies)) {
    throw unsupported(`${process.platform} on ${process.arch}`);
  }
  let manifest: string;
  try {
    manifest = require.resolve(`${name}/package.json`);
  } catch (cause) {
    const advice = "Install ggml-host again on this machine, without --omit=optional or --no-optional.";
    throw unsupportedLibc() ?? new Error(`the package ${name} is not installed. ${advice}`, { cause });
  }
  const installed: Manifest = require(manifest);
  if (installed.version !== version) {
    throw new Error(`ggml-host ${version} needs the same version of ${name}, but ${installed.version} is installed`);
  }
  // `doctor` skips a folder of this name, so it never takes our files for an application in the same project.
  return join(dirname(manifest), "ggml-host");
}

/** The native command, which is also the C library's probe helper. */
export function commandPath(): string {
  return join(prefix(), "bin", isWindows ? "ggml-host.exe" : "ggml-host");
}

/** The shared C library. */
export function libraryPath(): string {
  return join(prefix(), isWindows ? "bin/ggml-host.dll" : "lib/libggml-host.so");
}

/** The folder of the C headers. */
export function includeDir(): string {
  return join(prefix(), "include");
}

/** Every plugin's file, by its short name, such as `cpu-rs` or `webgpu`. */
export function pluginPaths(): Record<string, string> {
  const folder = join(prefix(), isWindows ? "bin" : "lib/ggml-host");
  const plugins: Record<string, string> = {};
  for (const file of readdirSync(folder).sort()) {
    const name = /^(?:lib)?ggml-(.+)\.(?:so|dll)$/.exec(file)?.[1];
    if (name !== undefined && !NOT_PLUGINS.includes(name)) {
      plugins[name] = join(folder, file);
    }
  }
  return plugins;
}

/** One plugin's file, by a name that the command takes, such as `cpu`. Throws a `RangeError` for any other name. */
export function pluginPath(name: string): string {
  const plugins = new Map(Object.entries(pluginPaths()));
  const wanted = name.trim().toLowerCase();
  const file = plugins.get(wanted) ?? plugins.get(`${wanted}-rs`);
  if (file === undefined) {
    const known = [...plugins.keys()].join(", ");
    throw new RangeError(`ggml-host has no plugin ${JSON.stringify(name)} on this platform; there are ${known}`);
  }
  return file;
}

/** The error for a Linux without glibc, such as Alpine. Some package managers install the glibc build there anyway. */
export function unsupportedLibc(): Error | undefined {
  if (process.platform !== "linux") {
    return undefined;
  }
  const { header } = process.report.getReport() as { header: { glibcVersionRuntime?: string } };
  return header.glibcVersionRuntime === undefined ? unsupported("Linux without glibc") : undefined;
}

function unsupported(platform: string): Error {
  const builds = "Linux with glibc 2.28 or later on x64 and arm64, and for Windows on x64";
  return new Error(`ggml-host has no build for ${platform}. There are builds for ${builds}.`);
}
