/** Chooses between WebGPU and the CPU. */

import { messageOf } from "../errors.js";
import type { LoadSettings } from "../protocol.js";
import type { Device } from "../types.js";
import type { Llama } from "./llama.js";

export async function chooseDevice(llama: Llama, { gpu, softwareAdapter }: LoadSettings): Promise<Device> {
  if (!gpu) return cpu("The GPU is turned off by the option gpu: false.");
  if (!navigator.gpu) {
    return cpu(
      isSecureContext ? "This browser has no WebGPU." : "WebGPU needs a page served over HTTPS or from localhost.",
    );
  }
  // The backend asks for its own adapter. This one tells more than the backend can about a refusal.
  let adapter: GPUAdapter | null;
  try {
    adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  } catch (error) {
    return cpu(`WebGPU gave no adapter: ${messageOf(error)}`);
  }
  if (!adapter) return cpu("WebGPU gave no adapter. The browser may have it turned off for this GPU or driver.");

  const { vendor, architecture, description, isFallbackAdapter } = adapter.info;
  const hardware = description || `${vendor} ${architecture}`.trim() || "unnamed adapter";
  if (isFallbackAdapter && !softwareAdapter) {
    return cpu(`WebGPU has only a software adapter (${hardware}), which is slower than the CPU backend.`);
  }
  const found = await llama.findGpu(softwareAdapter);
  return "name" in found ? { ...found, description: hardware } : cpu(found.reason);
}

function cpu(reason: string): Device {
  return { name: "CPU", description: "WebAssembly SIMD, one thread", reason };
}
