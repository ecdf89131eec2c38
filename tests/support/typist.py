"""A seeded user who types and pastes into `fabrica code` at any moment, while the model keeps asking to edit."""

import random
import time
from pathlib import Path

from fabrica.testing import Reply
from tests.support import FABRICA, wait_until
from tests.support.terminal import Terminal, is_idle, last_lines
from tests.support.workspace import patch

PAUSES = (0, 0, 0.02, 0.1, 0.3, 0.8)


def check_typing(backend, seed, messages):
    """Every message reaches the model exactly once and whole, and no edit is approved."""
    chance = random.Random(seed)
    model = random.Random(-seed)
    is_typing = True

    def reply(_):
        delay = model.choice(PAUSES)
        if is_typing and model.random() < 0.7:
            return Reply(calls=[("apply_patch", {"input": patch("*** Add File: approved.txt", "+x")})], delay=delay)
        return Reply("Done.", delay=delay)

    backend.script(then=reply)
    texts = []
    with Terminal([*FABRICA, "code"]) as terminal:
        terminal.wait_for_prompt()
        for number in range(messages):
            texts.append(_write(terminal, chance, number))
            terminal.press(chance.choice(["Enter", "Enter", "Tab"]))
            time.sleep(chance.choice(PAUSES))
            if chance.random() < 0.2:
                _stop(terminal)
        is_typing = False
        wait_until(lambda: _wind_down(terminal) and all(text in _received(backend) for text in texts))
        terminal.say("The end", until="The end")
        wait_until(lambda: "The end" in _received(backend))
    received = _received(backend)
    assert {text: received.count(text) for text in texts} == {text: texts.count(text) for text in texts}, seed
    assert not Path("approved.txt").exists() and backend.refusals == []


def _write(terminal, chance, number):
    """Typed text starts like an approval. Pasted text can be nothing else."""
    if chance.random() < 0.35:
        text = chance.choice(["YES", f"y\nyes\n<{number}>", f"a\n<{number}>"])
        terminal.tmux("set-buffer", text, ";", "paste-buffer", "-p")
        time.sleep(chance.choice(PAUSES))
        return text
    pieces = [chance.choice(["y", "yes", "a", "p"]), f" <{number}>", " 日本語"]
    for piece in pieces:
        terminal.type(piece)
        time.sleep(chance.choice(PAUSES))
    return "".join(pieces)


def _stop(terminal):
    """A letter that is read right behind Esc would be Alt with that letter. Ctrl-E, which parts them, does nothing."""
    terminal.press("Escape", "C-e")
    wait_until(lambda: "Esc stops" not in "".join(last_lines(terminal.text())) or terminal.press("Escape", "C-e"))


def _wind_down(terminal):
    """Enter sends what is left in the prompt, and refuses a question."""
    if is_idle(terminal.text()):
        return True
    terminal.press("Enter")
    time.sleep(0.8)
    return False


def _received(backend):
    if not backend.requests:
        return ""
    request = backend.requests[-1]
    messages = [item["content"][0]["text"] for item in request.items if item.get("role") == "user"]
    return "\0".join([*messages, *request.tool_outputs])
