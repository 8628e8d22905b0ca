"""Installs the packages as users do, into a folder with spaces, with no compiler on PATH and no registry."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

IS_WINDOWS = os.name == "nt"
SCRIPTS = "Scripts" if IS_WINDOWS else "bin"
IS_ARM = platform.machine() == "aarch64"
WHEEL = "win_amd64" if IS_WINDOWS else f"manylinux_2_28_{platform.machine()}"
NPM_PLATFORM = "win32-x64" if IS_WINDOWS else "linux-arm64" if IS_ARM else "linux-x64"
# The package managers, and the programs that their scripts call.
TOOLS = ["node", "npm", "npx", "uv", "uvx", *([] if IS_WINDOWS else ["sh", "dirname", "realpath"])]

Command = Sequence[str | Path]


def only(folder: Path, pattern: str) -> Path:
    files = list(folder.glob(pattern))
    assert len(files) == 1, f"{folder} should hold one {pattern}: {files}"
    return files[0]


def tool(name: str, folder: Path | None = None) -> Path:
    found = shutil.which(name, path=folder)
    assert found, f"{name} is not in {folder or 'PATH'}"
    return Path(found)


@dataclass
class Release:
    """The files that ci/dist --packages wrote for this platform."""

    folder: Path
    archive: Path

    @property
    def wheel(self) -> Path:
        return only(self.folder, f"ggml_host-*-py3-none-{WHEEL}.whl")

    @property
    def version(self) -> str:
        return self.npm[0].stem.removeprefix("ggml-host-")

    @property
    def npm(self) -> list[Path]:
        return [only(self.folder, "ggml-host-[0-9]*.tgz"), only(self.folder, f"ggml-host-{NPM_PLATFORM}-*.tgz")]


class User:
    """An empty home folder and a bare environment."""

    def __init__(self, root: Path) -> None:
        self.home = root / "a user é"
        self.project = self.home / "my project"
        self.project.mkdir(parents=True)
        self.environment = {"HOME": str(self.home), "PATH": self._path_without_compilers(), "LANG": "C.UTF-8"}
        if IS_WINDOWS:
            self.environment |= {name: os.environ[name] for name in ["SYSTEMROOT", "COMSPEC", "PATHEXT"]}
            self.environment |= dict.fromkeys(["USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP"], str(self.home))
        assert not any(shutil.which(name, path=self.environment["PATH"]) for name in ["cc", "g++", "cargo", "rustc"])

    def _path_without_compilers(self) -> str:
        if IS_WINDOWS:
            return os.pathsep.join({str(tool(name).parent) for name in TOOLS})
        folder = self.home / "tools"
        folder.mkdir()
        for name in TOOLS:
            (folder / name).symlink_to(tool(name).resolve())
        return str(folder)

    def run(self, *words: str | Path, status: int | None = 0, **variables: str) -> subprocess.CompletedProcess[str]:
        """Runs a command in the project's folder, and asserts its exit status unless that is None."""
        environment = self.environment | variables
        done = subprocess.run(
            words, cwd=self.project, env=environment, capture_output=True, encoding="utf-8", timeout=600
        )
        assert status in (None, done.returncode), f"{words}: status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def new_environment(self) -> Path:
        """Makes a virtual environment, and returns its interpreter."""
        self.run(sys.executable, "-m", "venv", ".venv")
        return self.python

    @property
    def python(self) -> Path:
        return tool("python", self.project / ".venv" / SCRIPTS)

    def npm_install(self, *files: Path) -> None:
        (self.project / "package.json").write_text("{}")
        self.run(tool("npm"), "install", "--offline", "--ignore-scripts", *files)


def from_archive(user: User, release: Release) -> Command:
    shutil.unpack_archive(release.archive, user.project)
    return [tool("ggml-host", only(user.project, "ggml-host-*") / "bin")]


def with_pip(user: User, release: Release) -> Command:
    python = user.new_environment()
    user.run(python, "-m", "pip", "install", "--no-index", "--find-links", release.folder, "ggml-host")
    return [tool("ggml-host", python.parent)]


def with_uvx(user: User, release: Release) -> Command:
    return [tool("uvx"), "--offline", "--python", sys.executable, "--from", release.wheel, "ggml-host"]


def with_uv_links(user: User, release: Release) -> Command:
    """Every file is a link into uv's cache, and on Linux the command is a link too."""
    options = ["--offline", "--python", sys.executable, "--link-mode", "hardlink" if IS_WINDOWS else "symlink"]
    user.run(tool("uv"), "tool", "install", *options, release.wheel)
    return [tool("ggml-host", user.home / ".local/bin")]


def with_npm(user: User, release: Release) -> Command:
    user.npm_install(*release.npm)
    return [tool("ggml-host", user.project / "node_modules/.bin")]


def with_npx(user: User, release: Release) -> Command:
    return [tool("npx"), "--offline", "--yes", *(f"--package={file}" for file in release.npm), "ggml-host"]


WAYS: list[Callable[[User, Release], Command]] = [from_archive, with_pip, with_uvx, with_uv_links, with_npm, with_npx]
