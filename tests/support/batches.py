"""What the tests of batches and their benchmark share."""

import json
import random
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from fabrica.testing import Fault, Reply
from tests.support import FABRICA, wait_until

PNG = b"\x89PNG\r\n\x1a\nimage"
PDF = b"%PDF-1.4 document"


def write_workbook(path, **sheets):
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def write_formatted(path, cells, column=1):
    """A `prompt` column, from pairs of a value and its format code."""
    import openpyxl

    book = openpyxl.Workbook()
    book.active.cell(1, column, "prompt")
    for row, (value, code) in enumerate(cells, 2):
        book.active.cell(row, column, value).number_format = code
    book.save(path)
    return path


def write_reviews(path, count):
    """A workbook of six columns, with about 200 characters of its own in each row."""
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet("Reviews")
        sheet.set_column("E:E", None, book.add_format({"num_format": "$#,##0.00"}))
        sheet.write_row(0, 0, ["id", "prompt", "text", "stars", "price", "day"])
        for n in range(count):
            text = f"Review {n}. " + "It works well. " * 12
            sheet.write_row(n + 1, 0, [f"r{n}", f"question {n}", text, n % 5, n / 4, date(2026, 1, 1 + n % 28)])
    return path


def write_prompts(path, count):
    with open(path, "w") as file:
        file.writelines(json.dumps({"id": f"r{n}", "prompt": f"question {n}"}) + "\n" for n in range(count))
    return path


def results(path="out.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def prompt_of(request):
    """From a request to the loopback backend or to a scripted model."""
    if not hasattr(request, "json"):
        return request.items[0].text
    return next(item for item in request.json["input"] if item.get("role") == "user")["content"][0]["text"]


def assert_one_right_result_per_id(count, path="out.jsonl"):
    found = [(line["id"], line["status"], line["output_text"]) for line in results(path)]
    assert found == [(f"r{n}", "success", f"answer to question {n}") for n in range(count)]


class Echo:
    """A backend's script: it answers each prompt, counts the answers, and fails a share of the requests."""

    FAULTS = (
        Fault.rate_limit(),
        Fault.http(500, "oops"),
        Fault.cut("half an ans"),
        Fault.failed("server_error"),
        Fault.http(400, {"detail": "Refused."}),  # no retry cures this one: the row fails
    )

    def __init__(self, backend, *, faults=0.0, delay=0.0):
        self.backend, self.share, self.delay = backend, faults, delay
        self.answers = self.faults = 0
        self._lock = threading.Lock()
        self._random = random.Random(9)
        backend.script(then=self)

    def __call__(self, request):
        self.backend.requests.clear()
        with self._lock:
            if self._random.random() < self.share:
                self.faults += 1
                return self._random.choice(self.FAULTS)
            self.answers += 1
        return Reply(f"answer to {prompt_of(request)}", delay=self.delay)


def write_fabric_agent():
    """`writer`: two tasks, with the inputs `topic` and `tone`."""
    files = {
        "manifest.yaml": "name: demo\nfabric_agents:\n  writer: {agents: agents.yaml, tasks: tasks.yaml}",
        "agents.yaml": "author: {role: Author, goal: Write}",
        "tasks.yaml": "draft: {description: 'Draft {topic}', agent: author}\n"
        "edit: {description: 'Make it {tone}', agent: author, context: [draft]}",
    }
    Path(".fabric").mkdir()
    for name, text in files.items():
        Path(".fabric", name).write_text(text)


def peak_memory_and_cpu(*arguments, **options):
    """In MB and seconds. The command reports its own peak, since a child's `ru_maxrss` starts at its parent's.

    The peak of the process that reads a workbook is added to it.
    """
    script = (
        "import atexit, resource, time; from fabrica.cli.main import main;"
        "atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0],"
        " resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, time.process_time())); main()"
    )
    command = [sys.executable, "-c", script, *map(str, arguments)]
    ran = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert ran.returncode == 0, ran.stderr
    own, reader, seconds = ran.stdout.split()
    return (int(own) + int(reader)) * 1024 / 1e6, float(seconds)


def start(*arguments, **options):
    command = [*FABRICA, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


@contextmanager
def temporal_server(program):
    """Temporal's development server, with the namespaces `default` and `other`. Yields its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--headless", "--ip", "127.0.0.1", "--port", str(port), "--namespace", "other", "--log-level", "never"]
    health = [program, "operator", "namespace", "describe", "-n", "other", "--address", f"127.0.0.1:{port}"]
    with subprocess.Popen([program, "server", "start-dev", *options], stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: subprocess.run(health, capture_output=True, check=False).returncode == 0, 60)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


def survive_three_kills(backend, count, concurrency, cli):
    """5% of the requests fail, the process is killed three times, and the command is repeated until it succeeds."""
    echo = Echo(backend, faults=0.05, delay=0.002)
    arguments = ("batch", write_prompts("in.jsonl", count), "-o", "out.jsonl", "-j", concurrency)

    def answer_or_kill(request):  # a watching thread could come too late
        if echo.answers >= share * count:
            process.kill()
        return echo(request)

    for share in (0.2, 0.45, 0.7):  # noqa: B007
        with start(*arguments) as process:
            backend.script(then=answer_or_kill)
            try:
                process.wait(600)
            finally:
                process.terminate()
        assert process.returncode == -9
        backend.script(then=echo)
    assert any(cli(*arguments).exit_code == 0 for _ in range(6))
    assert_one_right_result_per_id(count)
    assert echo.faults > 0.02 * count
    assert echo.answers - count <= 3 * concurrency  # only what was in flight at a kill is paid for again
    database = sqlite3.connect("out.jsonl.checkpoint")
    assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    database.close()
    return echo
