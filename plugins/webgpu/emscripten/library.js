// The JavaScript side of src/platform/browser.rs, as an Emscripten library. It is read after wasm-bindgen's library.
addToLibrary({
  $ggmlWebgpuWaiter: { woken: false, resume: null },

  ggml_webgpu_suspend__deps: ["$ggmlWebgpuWaiter"],
  ggml_webgpu_suspend__async: true,
  ggml_webgpu_suspend: async () => {
    if (!ggmlWebgpuWaiter.woken) {
      await new Promise((resume) => {
        ggmlWebgpuWaiter.resume = resume;
      });
    }
    ggmlWebgpuWaiter.woken = false;
  },

  ggml_webgpu_resume__deps: ["$ggmlWebgpuWaiter"],
  ggml_webgpu_resume: () => {
    ggmlWebgpuWaiter.woken = true;
    ggmlWebgpuWaiter.resume?.();
  },

  // The backend calls this first, so it also brings in the set-up that the bindings need.
  ggml_webgpu_is_offered__deps: ["$initBindgen", "$ggmlWebgpuGuard"],
  ggml_webgpu_is_offered: () => Boolean(globalThis.navigator?.gpu),

  ggml_webgpu_has_subgroup_wgsl: () =>
    ["subgroup_id", "packed_4x8_integer_dot_product"].every((name) => navigator.gpu.wgslLanguageFeatures.has(name)),

  $ggmlWebgpuException: null,

  $ggmlWebgpuGuard__deps: ["$ggmlWebgpuException"],
  $ggmlWebgpuGuard: (binding) => {
    return (...values) => {
      try {
        return binding(...values);
      } catch (exception) {
        if (exception instanceof WebAssembly.Exception || exception instanceof WebAssembly.RuntimeError) {
          throw exception;
        }
        ggmlWebgpuException = exception;
        _ggml_webgpu_raise();
      }
    };
  },

  ggml_webgpu_describe_exception__deps: ["$ggmlWebgpuException", "$stringToUTF8"],
  ggml_webgpu_describe_exception: (text, capacity) => stringToUTF8(String(ggmlWebgpuException), text >>> 0, capacity),
});

// Puts the guard around each of wasm-bindgen's calls into the browser.
for (const [name, value] of Object.entries(LibraryManager.library)) {
  if (name.startsWith("__wbg_") && typeof value === "function") {
    addToLibrary({ [`${name}__postset`]: `_${name} = ggmlWebgpuGuard(_${name});` });
  }
}
