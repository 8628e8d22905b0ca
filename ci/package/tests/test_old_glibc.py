"""The Linux files keep to the oldest system that they claim."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import given
from installing import WHEEL, Release, User, only, tool

THROWER = """
#include <gnu/libc-version.h>
#include <stdexcept>
#include <string>
extern "C" void *ggml_backend_init() { throw std::runtime_error(std::string("on glibc ") + gnu_get_libc_version()); }
"""


@pytest.mark.linux
def test_auditwheel_accepts_the_tag(release: Release, tmp_path: Path) -> None:
    shown = User(tmp_path).run(tool("auditwheel"), "show", release.wheel).stdout
    assert f'consistent with the following platform tag: "{WHEEL}"' in " ".join(shown.split())


@pytest.mark.toolchain
def test_the_command_works_on_the_oldest_glibc(release: Release, pytestconfig: pytest.Config, tmp_path: Path) -> None:
    user, system = User(tmp_path), given(pytestconfig, "--old-system")
    shutil.unpack_archive(release.archive, user.project)
    command = only(user.project, "*/bin/ggml-host")
    # The command starts itself as the probe, so the old dynamic linker has to be written into it.
    linker = only(system, "*/sysroot/lib64/ld-linux-x86-64.so.2")
    user.run(tool("patchelf"), "--set-interpreter", linker, command)
    source, plugin = tmp_path / "thrower.cpp", tmp_path / "libggml-thrower.so"
    source.write_text(THROWER)
    user.run(given(pytestconfig, "--old-compiler"), "-shared", "-fPIC", source, "-o", plugin, PATH="/usr/bin:/bin")
    user.environment["LD_LIBRARY_PATH"] = f"{linker.parent}:{system}/lib"

    for probing in ([], ["--no-probe"]):
        inspected = json.loads(user.run(command, "inspect", plugin, "--json", *probing, status=1).stdout)
        assert inspected["verdict"] == "crashed" and "threw" in inspected["reason"], inspected
        assert "on glibc 2.28" in inspected["reason"]
    for shipped in command.parents[1].glob("lib/ggml-host/*.so"):
        inspected = json.loads(user.run(command, "inspect", shipped, "--json", status=None).stdout)
        # The other plugins need a GPU, an NPU or a plugin to isolate.
        verdicts = ["loaded"] if "-cpu-" in shipped.name else ["loaded", "unsupported"]
        assert inspected["probed"] and inspected["verdict"] in verdicts, inspected
    assert ": ok: " in user.run(command, "check", "-o", "RMS_NORM").stdout
