#!/usr/bin/env python3
"""Install conda-forge packages into a new prefix, without conda, mamba or micromamba.

conda_install.py PREFIX NAME=VERSION[=BUILD]...
"""

import argparse
import asyncio
import os
from pathlib import Path

from rattler import VirtualPackage, install, solve


def match_spec(spec: str) -> str:
    """Rattler wants `name ==version build` where conda takes `name=version=build`."""
    name, version, *build = spec.split("=")
    return " ".join([name, f"=={version}", *build])


async def create(prefix: Path, specs: list[str]) -> None:
    wanted = [match_spec(spec) for spec in specs]
    packages = await solve(["conda-forge"], wanted, virtual_packages=VirtualPackage.detect())
    await install(packages, prefix, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("specs", nargs="+", metavar="spec")
    options = parser.parse_args()
    asyncio.run(create(options.prefix, options.specs))
    # Rattler's threads outlive the installation, and can crash Python while it shuts down.
    os._exit(0)


if __name__ == "__main__":
    main()
