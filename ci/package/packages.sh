# shellcheck shell=bash disable=SC2154
# Sourced by ci/dist --packages: wraps whatever it has built in a wheel and in npm packages.

packages=$(dirname "$dist")/packages
staging=$built/staging
rm -rf "$staging"
mkdir -p "$packages" "$staging"

add_licences() { # package's folder
  cp LICENSE-* "$dist/share/doc/ggml-host/THIRD-PARTY-LICENCES" "$1"
}

add_product() { # folder
  mkdir -p "$1/ggml-host"
  cp -R "$dist"/{bin,include,lib} "$1/ggml-host"
  rm -rf "$1/ggml-host/lib/ggml-host/examples"
}

pack_wheel() {
  local folder=$staging/python tag=manylinux_${oldest_glibc/./_}_${triple%%-*}
  [[ $platform != windows ]] || tag=win_amd64
  mkdir -p "$folder/ggml_host"
  cp host/python/{pyproject.toml,hatch_build.py,README.md} "$folder"
  cp host/python/ggml_host/{*.py,py.typed} "$folder/ggml_host"
  add_licences "$folder"
  add_product "$folder/ggml_host"
  use_python_tools package
  (cd "$folder" && GGML_HOST_VERSION=$version GGML_HOST_WHEEL_PLATFORM=$tag hatchling build --directory "$packages") >&2
}

# The package that users name has the JavaScript, and depends on one package for each platform, which has the product.
pack_npm() {
  local main=$staging/npm own=$staging/npm-platform folder
  mkdir "$main" "$own"
  use_node_tools
  tsc --project host/node --outDir "$main/lib" >&2
  cp host/node/README.md LICENSE-* "$main"
  add_licences "$own"
  add_product "$own"
  python3 "$ci/package/npm_manifests.py" "$version" "$triple" "$main" "$own"
  for folder in "$main" "$own"; do (cd "$folder" && npm pack --silent --pack-destination "$packages") >&2; done
}

pack_wheel
pack_npm
rm -rf "$staging"
echo "ci/dist: packed the wheel and the npm packages into $packages" >&2
