# shellcheck shell=bash disable=SC2154
# Sourced by ci/dist after all parts: adds the manual, completions and licences.

# The command generates its own completions and man pages. A cross build runs a native build of it for that.
describer=("$dist/bin/ggml-host")
[[ -z $platform ]] || describer=("$ci/cross" native cargo run --quiet --locked --profile "$profile" --)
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

generate doc/ggml-host/THIRD-PARTY-LICENCES python3 "$ci/package/licences.py" "$triple"
# Ship the source files that the manual links to at the same relative paths, so that the links work.
examples=(host/c-library/examples/* plugins/examples/c/example.c plugins/examples/rust/src/lib.rs include/*.h)
for file in README.md CHANGELOG.md CONTRIBUTING.md SECURITY.md LICENSE-* docs/* plugins/cann/standin/README.md "${examples[@]}"; do
  place "$file" "$dist/share/doc/ggml-host/$file"
done
