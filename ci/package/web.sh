# shellcheck shell=bash disable=SC2154
# Sourced by ci/dist --web: links llama.cpp with the WebGPU backend, and bundles the npm package around that module.

web=$project/plugins/webgpu/web
built=$target/web/package
lock_folder "$built"
llama=$("$ci/web/llama")

link_module() {
  local objects=() source
  for source in "$web"/glue/*.cpp; do
    objects+=("$built/$(basename "$source" .cpp).o")
    "$ci/web/emscripten" em++ -c -std=c++17 -O2 -msimd128 -fwasm-exceptions -Wall -Wextra -Werror \
      -isystem "$llama/include" "$source" -o "${objects[-1]}"
  done
  "$ci/web/link" "$built/llama.mjs" "${objects[@]}" "$llama"/lib/lib{llama,ggml,ggml-cpu,ggml-base}.a -O2 --no-entry \
    -Wl,--wrap=fopen --js-library "$web/glue/imports.js" -sJSPI_EXPORTS="$(paste -sd, "$web/glue/suspending.txt")" \
    -sENVIRONMENT=worker -sEXPORTED_RUNTIME_METHODS=HEAPU8 -sINCOMING_MODULE_JS_API=instantiateWasm,printErr
}

# Optimizing the module is the slow step, so it is done again only when one of its inputs has changed.
link_if_changed() {
  local library inputs
  library=$("$ci/web/library")
  inputs=$(cksum "$library" "$llama"/lib/* "$web"/glue/* "$ci"/web/{link,emscripten} "$ci/package/web.sh" \
    "$web"/../emscripten/{library.js,bindgen/Cargo.toml,bindgen/src/main.rs})
  [[ -f $built/inputs && $(<"$built/inputs") == "$inputs" ]] && return
  rm -f "$built/inputs"
  link_module >&2
  echo "$inputs" >"$built/inputs"
}

write_licences() {
  local emscripten
  emscripten=$("$ci/web/emscripten" em-config EMSCRIPTEN_ROOT)
  cp LICENSE-* "$dist"
  python3 "$ci/package/licences.py" wasm32-unknown-emscripten "llama.cpp and ggml (MIT)=$llama/LICENSE" \
    "@huggingface/jinja (MIT)=$web/node_modules/@huggingface/jinja/LICENSE" \
    "Emscripten's runtime (MIT or NCSA)=$emscripten/LICENSE" "musl (MIT)=$emscripten/system/lib/libc/musl/COPYRIGHT" \
    "LLVM's libc++ (Apache-2.0 WITH LLVM-exception)=$emscripten/system/lib/libcxx/LICENSE.TXT" >"$dist/THIRD-PARTY-LICENCES"
}

link_if_changed
use_node_tools
install_node_modules "$web"
rm -rf "$dist"
mkdir -p "$dist"
cp "$built/llama.wasm" "$web/README.md" "$dist"
"$(typescript_node)" "$web/tools/bundle.ts" "$built/llama.mjs" "$dist" "$version" >&2
tsc --project "$web/tsconfig.types.json" --outDir "$dist/types" >&2
write_licences

if [[ $packages ]]; then
  mkdir -p "$target/packages"
  (cd "$dist" && npm pack --silent --pack-destination "$target/packages") >&2
fi
