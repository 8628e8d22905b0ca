/**
 * The ggml-host command's reports as data, and the paths of its files. Plugins run in the command's process and never
 * in Node's, so these functions are safe beside node-llama-cpp.
 */

export { CommandError, type DevicesOptions, type DoctorOptions, devices, doctor } from "./command.js";
export { commandPath, includeDir, libraryPath, pluginPath, pluginPaths, prefix } from "./paths.js";
export type * from "./report.js";
