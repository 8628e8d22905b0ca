# shellcheck shell=bash disable=SC2154
# Sourced by ci/dist after all parts: adds the manual, completions and licences, and packs one relocatable archive.

# The command generates its own completions and man pages. A cross build runs a native build of it for that.
describer=("$dist/bin/ggml-host")
[[ -z $platform ]] || describer=(cargo run --quiet --locked --release --)
generate() { # destination, command...
  "${@:2}" >"$built/generated"
  place "$built/generated" "$dist/share/$1"
}
if [[ $platform == windows ]]; then
  generate powershell/ggml-host.ps1 "${describer[@]}" completions powershell
else
  generate bash-completion/completions/ggml-host "${describer[@]}" completions bash
  generate zsh/site-functions/_ggml-host "${describer[@]}" completions zsh
  generate fish/vendor_completions.d/ggml-host.fish "${describer[@]}" completions fish
  "${describer[@]}" man-pages "$dist/share/man/man1"
fi

triple=$("${cross[@]}" printenv CARGO_BUILD_TARGET || rustc --print host-tuple)
generate doc/ggml-host/THIRD-PARTY-LICENCES python3 "$ci/package/licences.py" "$triple"
# Ship the source files that the manual links to at the same relative paths, so that the links work.
examples=(host/c-library/examples/* plugins/examples/c/example.c plugins/examples/rust/src/lib.rs include/*.h)
for file in README.md CHANGELOG.md CONTRIBUTING.md LICENSE-* docs/* plugins/cann/standin/README.md "${examples[@]}"; do
  place "$file" "$dist/share/doc/ggml-host/$file"
done

name=$("${describer[@]}" --version | tr ' ' -)-${triple%%-*}
ln -sfn "$dist" "$built/$name"
if [[ $platform == windows ]]; then
  archive=$target/$name-windows.zip
  python3 -m zipfile --create "$archive.partial" "$built/$name"
else
  # The minimum glibc version: the newest GLIBC symbol version that any shipped binary needs.
  glibc=$(find "$dist" -type f \( -name '*.so' -o -path '*/bin/*' \) -exec readelf --version-info {} + |
    grep -oP 'Name: GLIBC_\K[0-9.]+' | sort -V | tail -n 1)
  archive=$target/$name-linux-glibc$glibc.tar.gz
  tar --create --gzip --file "$archive.partial" --sort=name --owner=0 --group=0 -C "$built" "$name/"{bin,include,lib,share}
fi
rm "$built/$name"
mv "$archive.partial" "$archive"
echo "ci/dist: packed $archive" >&2
