"""Tests of the installed packages. `ci/installs packages` runs them all, and a release those that suit each system."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from installing import WAYS, Command, Release, User, with_npm, with_pip

OPTIONS = {
    "--packages": "the folder with the wheel and the npm packages",
    "--archive": "the archive",
    "--application": "the folder of a ggml release that loads plugins",
    "--model": "a GGUF file, for the tests marked `toolchain`",
    "--old-system": "the conda prefix with the oldest glibc, for the same tests",
    "--old-compiler": "a C++ compiler that builds for it",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    for name, meaning in OPTIONS.items():
        parser.addoption(name, type=lambda path: Path(path).absolute(), help=meaning)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "linux: does not apply to Windows")
    config.addinivalue_line("markers", "toolchain: needs what ci/installs stages on x86-64 Linux")


@dataclass
class Installed:
    user: User
    command: Command


def given(config: pytest.Config, option: str) -> Path:
    path: Path | None = config.getoption(option)
    assert path, f"this test needs {option}: {OPTIONS[option]}"
    return path


@pytest.fixture(scope="session")
def release(pytestconfig: pytest.Config) -> Release:
    return Release(given(pytestconfig, "--packages"), given(pytestconfig, "--archive"))


@contextmanager
def read_only(folder: Path) -> Iterator[None]:
    modes = {path: path.stat().st_mode for path in [folder, *folder.rglob("*")]}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        yield
    finally:
        for path, mode in modes.items():
            path.chmod(mode)


@pytest.fixture(scope="session")
def installations(tmp_path_factory: pytest.TempPathFactory, release: Release) -> Iterator[dict[str, Installed]]:
    """One installation for each way, in which nothing of ours can be written."""
    made = {}
    with ExitStack() as restoring:
        for way in WAYS:
            user = User(tmp_path_factory.mktemp(way.__name__))
            command = way(user, release)
            assert user.run(*command, "--version").stdout == f"ggml-host {release.version}\n"
            headers = list(user.home.rglob("include/ggml-host.h"))
            assert headers, f"{way.__name__} installed no header"
            for header in headers:
                restoring.enter_context(read_only(header.parents[1]))
            made[way.__name__] = Installed(user, command)
        yield made


@pytest.fixture(params=[way.__name__ for way in WAYS])
def installed(request: pytest.FixtureRequest, installations: dict[str, Installed]) -> Installed:
    return installations[request.param]


@pytest.fixture
def by_pip(installations: dict[str, Installed]) -> Installed:
    return installations[with_pip.__name__]


@pytest.fixture
def by_npm(installations: dict[str, Installed]) -> Installed:
    return installations[with_npm.__name__]


@pytest.fixture(params=[with_pip.__name__, with_npm.__name__])
def launched(request: pytest.FixtureRequest, installations: dict[str, Installed]) -> Installed:
    """An installation whose command is a script in front of the native one."""
    return installations[request.param]


@pytest.fixture
def application(pytestconfig: pytest.Config, tmp_path: Path) -> Path:
    return shutil.copytree(given(pytestconfig, "--application"), tmp_path / "an application", symlinks=True)
