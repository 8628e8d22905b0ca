"""Where the product's files are. They keep the archive's layout, by which they find each other."""

import os
from pathlib import Path

_IS_WINDOWS = os.name == "nt"
# These are named like plugins, but the C library is none, and the bridge works only through `install --isolate`.
_NOT_PLUGINS = ("host", "bridge")


def prefix() -> Path:
    """The folder with `bin`, `include` and `lib`. Add it to `CMAKE_PREFIX_PATH` for `find_package(ggml-host)`."""
    # `doctor` skips a folder of this name, so it never takes our files for an application in the same environment.
    return Path(__file__).absolute().with_name("ggml-host")


def command_path() -> Path:
    """The native command, which is also the C library's probe helper."""
    return prefix() / "bin" / ("ggml-host.exe" if _IS_WINDOWS else "ggml-host")


def library_path() -> Path:
    """The shared C library."""
    return prefix() / ("bin/ggml-host.dll" if _IS_WINDOWS else "lib/libggml-host.so")


def include_dir() -> Path:
    """The folder of the C headers."""
    return prefix() / "include"


def plugin_paths() -> dict[str, Path]:
    """Every plugin's file, by its short name, such as `cpu-rs` or `webgpu`."""
    folder, start, end = ("bin", "ggml-", ".dll") if _IS_WINDOWS else ("lib/ggml-host", "libggml-", ".so")
    files = sorted((prefix() / folder).glob(f"{start}*{end}"))
    named = {file.name[len(start) : -len(end)]: file for file in files}
    return {name: file for name, file in named.items() if name not in _NOT_PLUGINS}


def plugin_path(name: str) -> Path:
    """One plugin's file, by a name that the command takes, such as `cpu`. Raises `ValueError` for any other name."""
    plugins, wanted = plugin_paths(), name.strip().lower()
    file = plugins.get(wanted) or plugins.get(f"{wanted}-rs")
    if file is None:
        raise ValueError(f"ggml-host has no plugin {name!r} on this platform; there are {', '.join(plugins)}")
    return file
