# shellcheck shell=bash disable=SC2154
# Build together with the command, so that shared dependencies compile once. The linker drops the unused code.
compile build --package ggml-host-c --package ggml-host
place "$built/libggml_host_c.so" "$dist/lib/libggml-host.so"

# The static library is one object that exports only the API, so that it does not clash with other Rust libraries. The
# registry functions are weak symbols, so a static libggml in the same application overrides them.
archive=$built/libggml-host.a
if [[ ! $archive -nt $built/libggml_host_c.a || ! $archive -nt $ci/package/parts/c-library.sh ]]; then
  "${binutils}nm" --dynamic --defined-only --format=just-symbols "$built/libggml_host_c.so" |
    grep '^ggml_' >"$built/ggml-host.api"
  mapfile -t roots < <(sed 's/^/--undefined=/' "$built/ggml-host.api")
  "${binutils}ld" --relocatable --gc-sections --force-group-allocation --strip-debug "${roots[@]}" \
    "$built/libggml_host_c.a" -o "$built/ggml-host.o"
  "${binutils}objcopy" --wildcard --keep-global-symbols="$built/ggml-host.api" --weaken-symbol='ggml_backend_*' \
    --remove-section='.llvm*' "$built/ggml-host.o"
  rm -f "$archive"
  "${binutils}ar" crsD "$archive" "$built/ggml-host.o"
fi
place "$archive" "$dist/lib/libggml-host.a"

for header in include/ggml-host.{h,hpp} include/ggml-plugin{,-abi}.h; do place "$header" "$dist/$header"; done

for file in pkgconfig/ggml-host.pc cmake/ggml-host/ggml-host-config{,-version}.cmake; do
  sed "s/@VERSION@/$version/" "host/c-library/package/${file##*/}" >"$built/${file##*/}"
  place "$built/${file##*/}" "$dist/lib/$file"
done
