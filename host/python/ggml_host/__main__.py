"""The `ggml-host` script, which hands over to the native command."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from ._paths import command_path


def main() -> NoReturn:
    command = os.fspath(command_path())
    arguments = ["ggml-host" if _stays_on_path() else command, *sys.argv[1:]]
    try:
        if sys.platform == "win32":
            _wait_for(command, arguments)
        else:
            _become(command, arguments)
    except OSError as error:
        sys.exit(f"ggml-host: cannot start {command}: {error.strerror}. Reinstall the package.")


def _stays_on_path() -> bool:
    """Whether the user can type `ggml-host` for this script. If not, the command's advice gives its whole path."""
    found = shutil.which("ggml-host")
    # uvx and `uv run` put the script on PATH only while it runs. On Windows `sys.argv[0]` has lost its `.exe`.
    is_this = found is not None and Path(found).resolve().with_suffix("") == Path(sys.argv[0]).resolve().with_suffix("")
    return is_this and "UV" not in os.environ


def _become(command: str, arguments: list[str]) -> NoReturn:
    """Replaces this process. An application under `run` must not inherit what Python changed when it started."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(command, arguments, _original_environment())


def _original_environment() -> dict[bytes, bytes]:
    """In the C locale Python sets LC_CTYPE, which would change how an application reads text."""
    environment = dict(os.environb)
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return environment
    environment.pop(b"LC_CTYPE", None)
    environment.update((b"LC_CTYPE", it.partition(b"=")[2]) for it in entries if it.startswith(b"LC_CTYPE="))
    return environment


def _wait_for(command: str, arguments: list[str]) -> NoReturn:
    """Windows cannot replace a process."""
    if arguments[1:2] == ["--serve-probe"]:
        # A host gives its pipes to the process that it started, and the command would be another one.
        sys.exit(f"this is only a launcher; set GGML_HOST_PROBE to {command}")
    # The console sends Ctrl-C to the command too, which may need time to restore a folder.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(subprocess.call(arguments, executable=command))


if __name__ == "__main__":
    main()
