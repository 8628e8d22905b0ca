"""Runs the command and parses its JSON."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterable
from typing import Any

from ._paths import command_path
from .report import Device, Report


class CommandError(Exception):
    """The command gave no report. The message is its own."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message, status)
        self.status = status
        """1 for a failure, 2 for a wrong argument, or minus the number of the signal that killed it."""

    def __str__(self) -> str:
        return str(self.args[0])


def devices(
    *, paths: Iterable[str | os.PathLike[str]] = (), plugins: Iterable[str | os.PathLike[str]] = ()
) -> list[Device]:
    """The devices, best first, as `ggml-host --list-devices` finds them.

    `paths` are folders to search instead of the default places, and `plugins` are further plugins to load.
    """
    found: list[Device] = _report("--list-devices", *_options("path", paths), *_options("plugin", plugins))["devices"]
    return found


def doctor(app: str | os.PathLike[str] | None = None, *, model: str | os.PathLike[str] | None = None) -> Report:
    """The report of `ggml-host doctor` on an application's program or folder, or else on our own loader.

    `model` is a GGUF file or the name of an Ollama model. Problems that the report describes raise no exception.
    """
    arguments = _options("model", [] if model is None else [model])
    if app is not None:
        # The usual `--` would make `doctor` run the application.
        path = os.fspath(app)
        arguments.append(os.path.join(os.curdir, path) if path.startswith("-") else path)
    report: Report = _report("doctor", *arguments)
    return report


def _options(name: str, values: Iterable[str | os.PathLike[str]]) -> list[str]:
    # A string is an iterable of strings too, so no type checker catches this mistake.
    if isinstance(values, (str, os.PathLike)):
        raise TypeError(f"{name}s must be a list, such as [{values!r}]")
    return [f"--{name}={os.fspath(value)}" for value in values]


def _report(*arguments: str) -> Any:
    command = [os.fspath(command_path()), *arguments, "--json"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    try:
        return json.loads(done.stdout)
    except json.JSONDecodeError:
        message = done.stderr.strip() or f"ggml-host ended with status {done.returncode} and gave no report"
        raise CommandError(message, done.returncode) from None
