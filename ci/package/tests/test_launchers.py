"""The scripts in front of the native command must not show."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import Installed

# Counts its interrupts until it is told to end, and makes that count its exit status.
COUNTER = """
import signal, sys
awaited, count = {signal.SIGINT, signal.SIGTERM}, 0
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
while signal.sigwait(awaited) == signal.SIGINT:
    count += 1
    print("interrupted", flush=True)
sys.exit(40 + count)
"""


def test_a_usage_error_keeps_its_status(launched: Installed) -> None:
    assert "--no such é" in launched.user.run(*launched.command, "--no such é", status=2).stderr


@pytest.mark.linux
def test_an_application_keeps_its_status_and_its_death(launched: Installed) -> None:
    launched.user.run(*launched.command, "run", "--", "sh", "-c", "exit 77", status=77)
    for death in (signal.SIGTERM, signal.SIGPIPE, signal.SIGKILL, signal.SIGUSR1):
        launched.user.run(*launched.command, "run", "--", "sh", "-c", f"kill -{death.value} $$", status=-death)


@pytest.mark.linux
def test_an_application_inherits_nothing_from_the_interpreter(launched: Installed) -> None:
    show = ["sh", "-c", 'echo "${LC_CTYPE-unset}"; /bin/grep SigIgn /proc/self/status']
    alone = launched.user.run(*show, LANG="C").stdout
    assert launched.user.run(*launched.command, "run", "--", *show, LANG="C").stdout == alone


@pytest.mark.linux
def test_a_signal_reaches_the_application(launched: Installed) -> None:
    command = [*launched.command, "run", "--", sys.executable, "-c", COUNTER]
    with subprocess.Popen(command, env=launched.user.environment, stdout=subprocess.PIPE, process_group=0) as process:
        assert process.stdout and process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == b"interrupted\n"
        process.terminate()
        assert process.wait(60) == 41


@pytest.mark.linux
def test_ctrl_c_in_a_terminal_arrives_once(launched: Installed) -> None:
    command = [str(word) for word in [*launched.command, "run", "--", sys.executable, "-c", COUNTER]]
    process, terminal = os.forkpty()
    if process == 0:
        os.execve(command[0], command, launched.user.environment)
    with open(terminal, "r+b", buffering=0) as screen:
        assert b"ready" in screen.readline()
        for _ in range(5):
            screen.write(b"\x03")
            assert b"interrupted" in screen.readline()
        os.kill(process, signal.SIGTERM)
        assert os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]) == 45


@pytest.mark.linux
def test_advice_names_a_command_that_works_afterwards(installed: Installed, application: Path) -> None:
    report = json.loads(installed.user.run(*installed.command, "doctor", application, "--json").stdout)
    tune = next(step for step in report["application"]["recommendations"] if " tune " in step)
    installed.user.run(shlex.split(tune.splitlines()[1])[0], "--version")


@pytest.mark.linux
def test_advice_is_short_where_the_script_is_on_path(launched: Installed, application: Path) -> None:
    path = f"{Path(launched.command[0]).parent}:{launched.user.environment['PATH']}"
    assert "  ggml-host tune " in launched.user.run("ggml-host", "doctor", application, PATH=path).stdout
