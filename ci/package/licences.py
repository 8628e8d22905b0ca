#!/usr/bin/env python3
"""Print the licences of all third-party code in the files that ci/dist writes for one platform.

licences.py x86_64-unknown-linux-gnu
licences.py wasm32-unknown-emscripten NAME=FILE...      with the notices of code that is not Rust
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).resolve().parents[2]
LICENCE_FILE = re.compile(r"(?i)(un)?licen[cs]e|copying|copyright|notice")
# The Debian packages of the libraries that Windows builds link statically: MinGW's runtime, winpthreads, libgcc and
# libstdc++.
STATIC_ON_WINDOWS = ["mingw-w64-common", "gcc-mingw-w64-base"]
WEB = "wasm32-unknown-emscripten"
# The library for the web has a workspace of its own, which only this script can resolve.
WEB_CARGO = str(PROJECT / "ci/web/cargo")

Package = dict[str, Any]


def cargo(folder: Path, *arguments: str, program: str = "cargo") -> str:
    command = [program, *arguments, "--quiet", "--locked"]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def packages(folder: Path, *arguments: str, program: str = "cargo") -> list[Package]:
    metadata = cargo(folder, "metadata", "--format-version=1", *arguments, program=program)
    listed: list[Package] = json.loads(metadata)["packages"]
    return listed


def is_shipped(crate: Package) -> bool:
    """The command, the C library and the plugins."""
    return crate["name"] == "ggml-host" or any("cdylib" in target["kind"] for target in crate["targets"])


def is_foreign(crate: Package) -> bool:
    """The patched wgpu is a local folder, so it has no source, as our own crates have none."""
    return crate["source"] is not None or crate["name"] == "wgpu"


def linked_crates(platform: str) -> list[Package]:
    if platform == WEB:
        program, shipped = WEB_CARGO, ["ggml-webgpu-emscripten"]
    else:
        program, shipped = "cargo", [crate["name"] for crate in packages(PROJECT, "--no-deps") if is_shipped(crate)]
    selection = [f"--target={platform}", *(f"--package={name}" for name in shipped)]
    tree = cargo(PROJECT, "tree", "--edges=normal,no-proc-macro", "--prefix=none", *selection, program=program)
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    known = packages(PROJECT, f"--filter-platform={platform}", program=program)
    return [crate for crate in known if is_foreign(crate) and (crate["name"], f"v{crate['version']}") in linked]


def notices(crate: Package) -> list[str]:
    files = sorted(Path(crate["manifest_path"]).parent.iterdir())
    texts = [file.read_text("utf-8") for file in files if file.is_file() and LICENCE_FILE.match(file.name)]
    if texts:
        return texts
    if "Apache-2.0" not in crate["license"]:
        return [f"By {', '.join(crate['authors'])}, under {crate['license']}. The package carries no text of it."]
    return [(PROJECT / "LICENSE-APACHE").read_text("utf-8")]


def credit(crate: Package) -> str:
    """Names a crate and its licence. The MPL also requires saying where to get the source."""
    source = f", unchanged; its source is at {crate['repository']}" if "MPL" in crate["license"] else ""
    return f"{crate['name']} {crate['version']} ({crate['license']}){source}"


def bundled_core_notice() -> str:
    with tempfile.TemporaryDirectory() as side:
        for kind in ("toml", "lock"):
            shutil.copy(PROJECT / f"host/bundled-core/pinned.{kind}", Path(side, f"Cargo.{kind}"))
        carrier = next(crate for crate in packages(Path(side)) if crate["name"] == "llama-cpp-sys-2")
    return (Path(carrier["manifest_path"]).parent / "llama.cpp/LICENSE").read_text("utf-8")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    owners = {} if sys.argv[1] == WEB else {bundled_core_notice().strip(): ["ggml, the bundled core (MIT)"]}
    for name, _, file in (argument.partition("=") for argument in sys.argv[2:]):
        owners.setdefault(Path(file).read_text("utf-8").strip(), []).append(name)
    owners[(PROJECT / "LICENSE-APACHE").read_text("utf-8").strip()] = ["Rust's standard library (MIT OR Apache-2.0)"]
    if "windows" in sys.argv[1]:
        for package in STATIC_ON_WINDOWS:
            owners[Path(f"/usr/share/doc/{package}/copyright").read_text("utf-8")] = [f"The runtime of {package}"]
    for crate in linked_crates(sys.argv[1]):
        for text in notices(crate):
            owners.setdefault(text.strip(), []).append(credit(crate))
    sections = ("\n".join(["=" * 80, *names, "-" * 80, text, ""]) for text, names in owners.items())
    sys.stdout.buffer.write("\n".join(sections).encode())


if __name__ == "__main__":
    main()
