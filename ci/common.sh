# shellcheck shell=bash
# Sourced by the scripts in ci/: common paths, and functions that install missing tools.

ci=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck disable=SC2034
project=$(dirname "$ci")
# Downloads and upstream's builds live outside the checkout, so that a fresh clone reuses them.
cache=$(realpath -ms "${GGML_STAGE:-${XDG_CACHE_HOME:-$HOME/.cache}/ggml-releases}")

# CMake arguments that build an application with its CPU backend as an AVX2 plugin, in a relocatable folder.
# shellcheck disable=SC2034
avx2_with_plugins=(
  -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON
  -DGGML_BACKEND_DL=ON -DGGML_NATIVE=OFF -DGGML_{SSE42,AVX,AVX2,FMA,F16C,BMI2}"=ON"
)

# Locks a folder until the current shell exits, because parallel tests may stage the same files at once.
lock_folder() {
  mkdir -p "$1"
  exec 9>"$1/.lock"
  flock 9
}

# Downloads an npm package and extracts one path from it, using the current folder as scratch space.
npm_unpack() { # package@version, folder inside it, destination
  local archive
  archive=$(npm pack --silent "$1")
  rm -rf unpacked && mkdir unpacked
  tar xzf "$archive" -C unpacked "package/$2"
  mv "unpacked/package/$2" "$3"
  rm -rf unpacked "$archive"
}

# Puts pinned Python tools first on PATH: those of ci/requirements.txt, or of the file of that name in a subfolder.
# shellcheck disable=SC2120
use_python_tools() { # optional subfolder of ci
  local tools=$cache/python${1:+-$1} wanted=$ci/${1:+$1/}requirements.txt
  (
    lock_folder "$tools"
    if ! cmp -s "$wanted" "$tools/installed.txt"; then
      python3 -m venv "$tools"
      "$tools/bin/python" -m pip install --quiet --disable-pip-version-check -r "$wanted" >&2
      cp "$wanted" "$tools/installed.txt"
    fi
  )
  PATH=$tools/bin:$PATH
}

install_node_modules() { # folder with a package-lock.json
  if ! cmp -s "$1/package-lock.json" "$1/node_modules/installed.json"; then
    npm ci --silent --ignore-scripts --no-audit --no-fund --prefix "$1" >&2
    cp "$1/package-lock.json" "$1/node_modules/installed.json"
  fi
}

# Puts the pinned TypeScript compiler and linter, which both npm packages use, first on PATH.
use_node_tools() {
  install_node_modules "$project/host/node"
  PATH=$project/host/node/node_modules/.bin:$PATH
}

# Prints the path of Emscripten's pinned Node.js, which is new enough to run TypeScript as it is.
typescript_node() {
  "$ci/web/emscripten" printenv EMSDK_NODE
}

# Installs a pinned conda-forge package into the cache once, and prints its prefix.
conda_prefix() ( # name=version, then any undeclared dependencies
  root=$cache/conda-${1//=/-}
  lock_folder "$root"
  if [[ ! -f $root/complete ]]; then
    use_python_tools
    rm -rf "$root/prefix"
    python3 "$ci/upstream/conda_install.py" "$root/prefix" "$@" >&2 || exit
    touch "$root/complete"
  fi
  echo "$root/prefix"
)
