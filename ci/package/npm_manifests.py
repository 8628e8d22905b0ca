#!/usr/bin/env python3
"""Write the package.json of the npm package, and that of one platform's package.

npm_manifests.py VERSION RUST_TARGET MAIN_FOLDER PLATFORM_FOLDER
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parents[2] / "host/node/package.json"
# For each Rust target, the fields by which a package manager installs its package only where it runs.
PLATFORMS = {
    "x86_64-unknown-linux-gnu": {"os": ["linux"], "cpu": ["x64"], "libc": ["glibc"]},
    "aarch64-unknown-linux-gnu": {"os": ["linux"], "cpu": ["arm64"], "libc": ["glibc"]},
    "x86_64-pc-windows-gnu": {"os": ["win32"], "cpu": ["x64"]},
}

Manifest = dict[str, Any]


def package_name(target: str) -> str:
    return f"ggml-host-{PLATFORMS[target]['os'][0]}-{PLATFORMS[target]['cpu'][0]}"


def release_fields(version: str) -> Manifest:
    """npm accepts provenance only for a package that names the repository which built it."""
    server, repository = os.environ.get("GITHUB_SERVER_URL"), os.environ.get("GITHUB_REPOSITORY")
    origin = {"repository": {"type": "git", "url": f"git+{server}/{repository}.git"}} if server and repository else {}
    return {"version": version, **origin}


def main_manifest(source: Manifest, version: str) -> Manifest:
    published = {field: value for field, value in source.items() if field not in ("private", "devDependencies")}
    return {**published, "optionalDependencies": {package_name(target): version for target in PLATFORMS}}


def platform_manifest(source: Manifest, target: str) -> Manifest:
    return {
        "name": package_name(target),
        "description": f"The command, the C library and the plugins of ggml-host for {target}",
        "license": source["license"],
        # Yarn would otherwise keep the package in a zip file, from which nothing can run.
        "preferUnplugged": True,
        **PLATFORMS[target],
    }


def main() -> None:
    if len(sys.argv) != 5 or sys.argv[2] not in PLATFORMS:
        sys.exit(f"{__doc__}\nThe targets are {', '.join(PLATFORMS)}.")
    version, target, *folders = sys.argv[1:]
    source = json.loads(SOURCE.read_text("utf-8"))
    manifests = [main_manifest(source, version), platform_manifest(source, target)]
    for folder, manifest in zip(folders, manifests, strict=True):
        text = json.dumps({**manifest, **release_fields(version)}, indent=2)
        Path(folder, "package.json").write_text(f"{text}\n", "utf-8")


if __name__ == "__main__":
    main()
