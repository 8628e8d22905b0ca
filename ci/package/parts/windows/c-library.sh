# shellcheck shell=bash disable=SC2154
compile build --package ggml-host-c --package ggml-host
place "$built/ggml_host_c.dll" "$dist/bin/ggml-host.dll"

# An import library embeds its DLL's name, and cargo cannot produce a hyphenated one, so rebuild it from a .def file.
# Visual C++ users make their own import library from the same file.
{
  printf 'LIBRARY ggml-host.dll\nEXPORTS\n'
  "${binutils}nm" --defined-only --format=just-symbols "$built/libggml_host_c.dll.a" | grep '^ggml_' | grep -v _iname | sort
} >"$built/ggml-host.def"
(cd "$built" && "${binutils}dlltool" --deterministic-libraries --input-def ggml-host.def --output-lib libggml-host.dll.a)
for file in ggml-host.def libggml-host.dll.a; do place "$built/$file" "$dist/lib/$file"; done

for header in include/ggml-host.{h,hpp} include/ggml-plugin-abi.h; do place "$header" "$dist/$header"; done

for file in ggml-host-config{,-version}.cmake; do
  sed "s/@VERSION@/$version/" "host/c-library/package/$file" >"$built/$file"
  place "$built/$file" "$dist/lib/cmake/ggml-host/$file"
done
