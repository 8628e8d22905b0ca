"""Tags the wheel with the platform of the product in it.

The source distribution has no product. An installer turns to it where no wheel fits, and all it does is explain that.
"""

import os
import platform
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PlatformWheel(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not Path(self.root, "ggml_host/ggml-host").is_dir():
            sys.exit(
                f"ggml-host has no wheel that this installer accepts on {platform.platform()}. There are wheels for "
                "Linux with glibc 2.28 or later on x86-64 and aarch64, which need pip 20.3 or later, and for Windows "
                "on x86-64."
            )
        build_data.update(pure_python=False, tag=f"py3-none-{os.environ['GGML_HOST_WHEEL_PLATFORM']}")
