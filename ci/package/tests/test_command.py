"""The command's main jobs, through each way of installing it."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from conftest import Installed, given
from installing import only

# Prints the CPU device that ggml's registry gives an application.
APPLICATION = """
import ctypes, sys
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
ggml = ctypes.CDLL(None)
ggml.ggml_backend_load_all_from_path(sys.argv[2].encode())
ggml.ggml_backend_dev_by_type.restype, ggml.ggml_backend_dev_name.restype = ctypes.c_void_p, ctypes.c_char_p
print(ggml.ggml_backend_dev_name(ctypes.c_void_p(ggml.ggml_backend_dev_by_type(0))).decode())
"""
ON_OUR_CPU = ["run", "--plugin", "cpu", "--prefer", "cpu-rs", "--"]


def test_it_probes_its_own_plugins_and_lists_their_devices(installed: Installed) -> None:
    report = json.loads(installed.user.run(*installed.command, "--list-devices", "--json").stdout)
    shipped = [plugin for plugin in report["plugins"] if plugin["origin"] == "searched"]
    assert all(Path(plugin["path"]).is_relative_to(installed.user.home) and plugin["probed"] for plugin in shipped)
    assert {plugin["verdict"] for plugin in shipped} <= {"loaded", "unsupported", "outranked"}, shipped
    assert {"cpu", "webgpu"} <= {plugin["family"] for plugin in shipped}
    cpu = next(device for device in report["devices"] if device["type"] == "cpu")
    assert "ggml-cpu-rs." in cpu["plugin"]


def test_it_installs_the_cpu_plugin_and_removes_it(installed: Installed, application: Path) -> None:
    before = sorted(application.iterdir())
    installed.user.run(*installed.command, "install", "cpu", "--into", application)
    report = json.loads(installed.user.run(*installed.command, "doctor", application, "--json").stdout)
    [ours] = report["application"]["ours"]
    # A stock variant for a wider instruction set may score higher.
    assert ours["state"] in ("in-use", "outscored") and Path(ours["file"]).parent == application
    installed.user.run(*installed.command, "uninstall", "--into", application)
    assert sorted(application.iterdir()) == before


@pytest.mark.linux
def test_it_installs_a_plugin_behind_the_bridge(installed: Installed, application: Path) -> None:
    before, plugin = sorted(application.iterdir()), only(application, "libggml-cpu-x64.so")
    installed.user.run(*installed.command, "install", plugin, "--isolate", "cpu", "--into", application)
    report = json.loads(installed.user.run(*installed.command, "doctor", application, "--json").stdout)
    [device] = report["application"]["devices"]
    assert device["description"].endswith("(isolated)"), device
    installed.user.run(*installed.command, "uninstall", "--into", application)
    assert sorted(application.iterdir()) == before


def test_it_does_not_take_itself_for_an_application(installed: Installed) -> None:
    assert "found no ggml" in installed.user.run(*installed.command, "doctor", ".", status=None).stderr


@pytest.mark.linux
def test_run_gives_an_application_our_plugin(installed: Installed, application: Path) -> None:
    program = [sys.executable, "-c", APPLICATION, str(only(application, "libggml.*so")), str(application)]
    assert installed.user.run(*program).stdout == "CPU\n"
    ran = installed.user.run(*installed.command, *ON_OUR_CPU, *program)
    assert ran.stdout == "CPU-rs\n"
    assert "probe" not in ran.stderr


@pytest.mark.toolchain
def test_llama_cpp_computes_on_our_plugin(installed: Installed, application: Path, pytestconfig: pytest.Config) -> None:
    model = given(pytestconfig, "--model")
    bench: list[str | Path] = [application / "llama-bench", "-m", model, *"-p 8 -n 2 -r 1 -t 2".split()]
    ran = installed.user.run(*installed.command, *ON_OUR_CPU, *bench, "-v", GGML_PLUGIN_LOG="info")
    assert "tg2" in ran.stdout and "CPU-rs: counters" in ran.stderr

    for stock in application.glob("libggml-cpu-*.so"):
        if stock.name not in ("libggml-cpu-x64.so", "libggml-cpu-haswell.so"):
            stock.unlink()
    installed.user.run(*installed.command, "install", "cpu", "--into", application / "llama-bench")
    ran = installed.user.run(*bench)
    assert "tg2" in ran.stdout and f"loaded CPU backend from {application}/libggml-cpu-rs.so" in ran.stderr


@pytest.mark.toolchain
def test_tune_measures_the_packaged_plugin(launched: Installed, application: Path, pytestconfig: pytest.Config) -> None:
    options: list[str | Path] = ["--model", given(pytestconfig, "--model"), "--dry-run", "--json"]
    tuned = json.loads(launched.user.run(*launched.command, "tune", application, *options).stdout)
    ours = next(backend for backend in tuned["backends"] if backend["role"] == "our-cpu")
    assert ours["prompt"] > 0 and Path(ours["plugin"]).is_relative_to(launched.user.home)


@pytest.mark.linux
def test_a_library_elsewhere_finds_its_probe_helper_on_path(
    launched: Installed, by_pip: Installed, application: Path
) -> None:
    shutil.copy(only(by_pip.user.project, ".venv/lib/**/libggml-host.so"), application)
    preloading = {"LD_LIBRARY_PATH": str(application), "LD_PRELOAD": "libggml-host.so"}
    program = [sys.executable, "-c", APPLICATION, str(only(application, "libggml.*so")), str(application)]
    assert "no ggml-host command" in launched.user.run(*program, status=0, **preloading).stderr
    path = f"{Path(launched.command[0]).parent}:{launched.user.environment['PATH']}"
    ran = launched.user.run(*program, status=0, PATH=path, **preloading)
    assert ran.stdout == "CPU\n" and "probe" not in ran.stderr
