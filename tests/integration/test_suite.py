"""The suite itself, in the surroundings in which people start it."""

import os
import subprocess
import sys

from tests.support import NO_RECORDINGS, ROOT

CHILDS_SIGNALS = """
import subprocess, sys, tests.conftest
child = "from signal import *; print([each.name for each in (SIGINT, SIGHUP) if getsignal(each) is SIG_IGN])"
subprocess.run([sys.executable, "-S", "-c", child])
"""


def test_the_programs_that_tests_start_get_signals_even_in_a_background_job():
    command = ["sh", "-c", 'trap "" INT HUP; exec "$@"', "sh", sys.executable, "-c", CHILDS_SIGNALS]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "[]\n"


def test_without_the_recordings_their_tests_are_reported_as_skipped(tmp_path):
    files = ["unit/models/test_recordings.py", "integration/models/test_socket_recordings.py"]
    files.append("integration/tools/test_patch.py::test_the_recorded_cases_of_the_codex_cli")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "--basetemp",
        tmp_path / "pytest",
        *files,
    ]
    variables = {**os.environ, "FABRICA_RECORDINGS": str(tmp_path / "absent/recorded"), "CI": "true"}
    report = subprocess.check_output(command, cwd=ROOT / "tests", env=variables, text=True)
    skipped = "".join(line for line in report.splitlines() if NO_RECORDINGS in line)
    assert all(file.partition("::")[0] in skipped for file in files), report
