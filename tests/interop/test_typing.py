import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

SCRIPT = """
from dataclasses import dataclass
from typing import assert_type

from fabrica import Agent, TextMessage


@dataclass
class City:
    name: str


def add(a: int, b: int) -> int:
    return a + b


async def main() -> None:
    assert_type((await Agent(output_type=City, tools=[add]).run("hi")).output, City)
    assert_type(Agent("Rules", output_type=list[City]).run_sync("hi").output, list[City])
    assert_type(Agent(state_models={"reasoning": "m"}).run_sync("hi").output, str)
    async for event in Agent().run_stream(messages=[TextMessage(text="hi")]):
        if event.event_type == "text_delta":
            assert_type(event.text, str)
"""


def test_mypy_infers_the_output_type():
    Path("script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", ROOT / ".mypy_cache/user", "script.py"]
    assert subprocess.run(command, capture_output=True, text=True).stdout.startswith("Success")
