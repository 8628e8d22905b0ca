"""The Python module and the Node module."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import pytest
from conftest import Installed, given
from installing import NPM_PLATFORM, Release, User, only, tool

# Each script prints the results of the same calls. The Node script's errors are named as Python's are.
PYTHON = """
import json, sys, ggml_host as host
def error_of(call):
    try: call()
    except Exception as error: return [type(error).__name__, str(error), getattr(error, "status", None)]
print(json.dumps({
    "files": [host.command_path(), host.library_path(), host.include_dir() / "ggml-host.h"],
    "plugins": host.plugin_paths(), "cpu": host.plugin_path(" CPU "),
    "no_plugin": error_of(lambda: host.plugin_path("x")),
    "devices": host.devices(), "theirs": host.devices(paths=[sys.argv[1]], plugins=["cpu-ref"]),
    "none": host.devices(paths=["."]), "no_list": error_of(lambda: host.devices(paths=".")),
    "report": host.doctor(sys.argv[1]), "no_app": error_of(lambda: host.doctor("--")),
}, default=str))
"""
NODE = """
import * as host from "ggml-host";
import { commandPath, doctor } from "ggml-host";
const names = { RangeError: "ValueError" };
const errorOf = (call) => (async () => call())()
    .catch((it) => [names[it.name] ?? it.name, it.message, it.status ?? null]);
console.log(JSON.stringify({
    files: [commandPath(), host.libraryPath(), `${host.includeDir()}/ggml-host.h`],
    plugins: host.pluginPaths(), cpu: host.pluginPath(" CPU "), no_plugin: await errorOf(() => host.pluginPath("x")),
    devices: await host.devices(), theirs: await host.devices({ paths: [process.argv[1]], plugins: ["cpu-ref"] }),
    none: await host.devices({ paths: ["."] }), no_list: await errorOf(() => host.devices({ paths: "." })),
    report: await doctor(process.argv[1]), no_app: await errorOf(() => doctor("--")),
}));
"""


def assert_results(results: dict[str, Any], user: User, application: Path, version: str) -> None:
    for file in map(Path, [*results["files"], *results["plugins"].values()]):
        assert file.is_file() and file.is_relative_to(user.project)
    assert {"cpu-rs", "cpu-ref", "webgpu"} <= set(results["plugins"])
    assert not {"host", "bridge"} & set(results["plugins"])
    assert results["cpu"] == results["plugins"]["cpu-rs"]
    assert results["cpu"] in [device["plugin"] for device in results["devices"]]
    assert [Path(device["plugin"]).parent for device in results["theirs"]].count(application) == 1
    assert "CPU-ref" in [device["name"] for device in results["theirs"]]
    assert results["none"] == []
    assert results["report"]["host"]["version"] == version
    assert [device["name"] for device in results["report"]["application"]["devices"]] == ["CPU"]
    assert results["no_plugin"][0] == "ValueError" and "cpu-rs" in results["no_plugin"][1]
    assert results["no_list"][0] == "TypeError"
    assert results["no_app"][0] == "CommandError" and "is no file or folder" in results["no_app"][1]
    assert results["no_app"][2] == 1


def test_the_python_module(by_pip: Installed, application: Path, release: Release) -> None:
    results = json.loads(by_pip.user.run(by_pip.user.python, "-c", PYTHON, application).stdout)
    assert_results(results, by_pip.user, application, release.version)
    assert release.version in by_pip.user.run(by_pip.user.python, "-m", "ggml_host", "--version").stdout


def test_the_node_module(by_npm: Installed, application: Path, release: Release) -> None:
    results = json.loads(by_npm.user.run(tool("node"), "--input-type=module", "-e", NODE, application).stdout)
    assert_results(results, by_npm.user, application, release.version)


@pytest.fixture
def full_report(by_pip: Installed, application: Path, pytestconfig: pytest.Config) -> Any:
    """A report with a model, an installed plugin and a problem in it."""
    by_pip.user.run(*by_pip.command, "install", "cpu", "--into", application)
    (application / "libggml-cuda.so").write_text("damaged")
    options: list[str | Path] = ["--json", "--model", given(pytestconfig, "--model")]
    return json.loads(by_pip.user.run(*by_pip.command, "doctor", application, *options).stdout)


@pytest.mark.toolchain
def test_the_python_types_describe_the_real_report(by_pip: Installed, full_report: Any, tmp_path: Path) -> None:
    script = tmp_path / "typed.py"
    check: list[str | Path] = [tool("mypy"), "--strict", "--python-executable", by_pip.user.python, script]
    for report, status in [(full_report, 0), ({**full_report, "warnings": 1}, 1)]:
        script.write_text(f"import ggml_host\nreport: ggml_host.Report = {report!r}\n")
        by_pip.user.run(*check, status=status)


@pytest.mark.toolchain
def test_the_typescript_types_describe_the_real_report(by_npm: Installed, full_report: Any) -> None:
    script = by_npm.user.project / "typed.mts"
    for report, compiles in [(full_report, True), ({**full_report, "warnings": 1}, False)]:
        script.write_text(f'import type {{ Report }} from "ggml-host";\nconst report: Report = {json.dumps(report)};')
        checked = by_npm.user.run(tool("tsc"), "--noEmit", "--strict", "--module", "node16", script, status=None)
        assert (checked.returncode == 0) == compiles, checked.stdout


@pytest.mark.toolchain
def test_cmake_finds_the_library_in_the_wheel(by_pip: Installed, tmp_path: Path) -> None:
    prefix = by_pip.user.run(by_pip.user.python, "-c", "import ggml_host; print(ggml_host.prefix())").stdout.strip()
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(user NONE)\nfind_package(ggml-host REQUIRED)\n"
        'get_target_property(file ggml-host::ggml-host IMPORTED_LOCATION)\nmessage("${file}")\n'
    )
    ninja = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={tool('ninja')}"]
    found = by_pip.user.run(tool("cmake"), *ninja, "-S", tmp_path, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert f"{prefix}/lib/libggml-host.so" in found.stderr


def test_pip_explains_a_platform_without_a_wheel(release: Release, tmp_path: Path) -> None:
    source = only(release.folder, "ggml_host-*.tar.gz")
    refused = User(tmp_path).run(
        sys.executable, "-m", "pip", "wheel", "--no-index", "--no-build-isolation", source, status=1
    )
    assert "There are wheels for Linux with glibc 2.28" in refused.stderr


def test_npm_explains_a_missing_build(release: Release, tmp_path: Path) -> None:
    user = User(tmp_path)
    user.npm_install(release.npm[0])
    launcher = user.project / "node_modules/ggml-host/lib/launcher.js"

    def message_after(pretence: str) -> str:
        return user.run(tool("node"), "-e", f"{pretence}; require(process.argv[1])", launcher, status=1).stderr

    assert f"the package ggml-host-{NPM_PLATFORM} is not installed" in message_after("")
    on = "Object.defineProperty(process, 'platform', {{ value: '{}' }})".format
    assert "has no build for darwin on " in message_after(on("darwin"))
    assert "no build for Linux without glibc" in message_after(
        f"{on('linux')}; process.report.getReport = () => ({{ header: {{}} }})"
    )


@pytest.mark.toolchain
@pytest.mark.parametrize("page", ["docs/bindings.md", "host/python/README.md", "host/node/README.md"])
def test_the_documented_examples_run(by_pip: Installed, by_npm: Installed, application: Path, page: str) -> None:
    text = (Path(__file__).parents[3] / page).read_text("utf-8")
    examples = re.findall(r"```(python|js)\n(.*?)```", text, re.DOTALL)
    assert examples
    for language, code in examples:
        user = (by_pip if language == "python" else by_npm).user
        interpreter = (user.python, "-c") if language == "python" else (tool("node"), "--input-type=module", "-e")
        assert "CPU" in user.run(*interpreter, code, PATH=f"{application}:{user.environment['PATH']}").stdout
