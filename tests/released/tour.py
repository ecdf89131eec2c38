"""What a release and today's code both do, so that they can be compared: above all, each command that prints JSON."""

import base64
import json
import os
import subprocess
from pathlib import Path

from fabrica import PAUSE, Agent, ImageMessage
from fabrica.testing import Fault, Reply

MODEL = ("--model", "gpt-5.6-sol")
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
PDF = b"%PDF-1.4\n"
MCP_PORT = 18765  # a sign-in belongs to its server's URL
MCP_ISSUER_PORT = 18766
DRAFT = Reply.json(
    {
        "evidence": [{"files": "hello.txt", "change": "greets visitors"}],
        "summary": "Adds a greeting.",
        "rationale": "It is new.",
        "type": "feat",
        "message": "feat: greet 東京\n\nVisitors had no greeting.",
    }
)


def git(*arguments):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout.strip()


def stage_a_greeting():
    git("init", "-q", "-b", "main")
    git("config", "user.name", "User")
    git("config", "user.email", "user@example.com")
    Path("hello.txt").write_text("Hello.\n")
    git("add", "hello.txt")


def write_receipts():
    Path("scan.png").write_bytes(PNG)
    Path("scan.pdf").write_bytes(PDF)
    Path("receipts.csv").write_text("text,scan\nTea,scan.png\nRent,scan.pdf\nTip,\nBus,scan.png\nInk,scan.pdf\n")


def project_tree():
    """The mode and the content of everything in the current folder."""
    tree = {}
    for path in sorted(Path().rglob("*")):
        if path.is_symlink():
            tree[str(path)] = ["link", os.readlink(path)]
        elif path.is_dir():
            tree[str(path)] = ["folder"]
        else:
            tree[str(path)] = [oct(path.stat().st_mode), path.read_text()]
    return tree


def support_desk(refunded, **options):
    def refund_order(order: str) -> str:
        refunded.append(order)
        return "Refunded."

    billing = Agent("Refund.", name="billing", model="gpt-5.6-sol", tools=[refund_order], approve=lambda call: PAUSE)
    return Agent("Triage.", name="triage", model="gpt-5.6-sol", tools=[billing.as_handoff(back=True)], **options)


def add_up(model):
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    return Agent("Be exact.", model=model, tools=[add], output_type=int).run_sync(ImageMessage(PNG, text="3 + 9?"))


def spawn(tool_use_id, **route):
    """What Codex tells a hook before it starts a child."""
    arguments = {"message": "Look.", "agent_type": "researcher", "model": "gpt-5.6-sol", "reasoning_effort": "high"}
    return hook_event("PreToolUse", tool_use_id=tool_use_id, tool_name="spawn_agent", tool_input=arguments | route)


def hook_event(name, **fields):
    envelope = {"session_id": "s1", "turn_id": "t1", "transcript_path": None, "cwd": "/", "model": "gpt-5.6-sol"}
    return json.dumps({"hook_event_name": name, "permission_mode": "default", **envelope, **fields})


def agents(ask, backend):
    backend.script("Hello.", Reply.call("read_file", path="mood.json"), "Done.", Reply.json({"mood": "calm"}))
    ask("run", "Hi", *MODEL)
    ask("run", "Read", "--tools", "read", "--max-steps", "1", "--session", "notes", *MODEL)
    ask("sessions", "resume", "notes")
    ask("run", "Mood?", "--output-schema", "mood.json", *MODEL)
    for command in (["list"], ["show", "notes"], ["export", "notes"], ["delete", "notes"], ["show", "gone"]):
        ask("sessions", *command)
    backend.script(Fault.usage_limit(), Fault.http(400, {"detail": "No."}), Fault.failed("insufficient_quota"))
    for prompt in ("Used up", "Rejected", "Unpaid"):
        ask("run", prompt, *MODEL)
    ask("run", "Hi", "--model", "retired")
    ask("run", "Hi", "--image", "mood.json")
    ask("run", "Hi", "--skill", "absent")


def account(ask, backend):
    ask("usage")
    ask("models")
    ask("doctor")


def batches(ask, backend):
    backend.script(Fault.http(400, {"detail": "No."}), then="Fine.")
    batch = ("batch", "reviews.csv", "-o", "out.jsonl", "-p", "{text}", "-j", "1", *MODEL)
    ask(*batch)
    ask(*batch, "--keep-finished")
    ask(*batch, "--instructions", "Changed.")
    ask("batch", "reviews.csv", "-o", "other.jsonl", "-p", "{absent}")


def commits(ask, backend):
    backend.script(then=DRAFT)
    ask("commit-message", "--hint", "No repository.")
    stage_a_greeting()
    ask("commit-message", "--dry-run")
    ask("commit-message", *MODEL)
    ask("commit", "--reuse", "--yes")
    ask("commit", "--yes", *MODEL)
    ask("commit-message")


def reviews(ask, backend):
    finding = {"path": "hello.txt", "quote": "Hello.", "line": 1, "priority": "P1", "fix": "Smile."}
    backend.script(then=Reply.json({"findings": [{**finding, "title": "It is curt", "reason": "Guests leave."}]}))
    stage_a_greeting()
    ask("review", "--staged", *MODEL)
    ask("review", "--staged", "--fail-on", "P1", *MODEL)
    ask("review", "--base", "absent")


def coding(ask, backend):
    patch = Reply.call("apply_patch", input="*** Begin Patch\n*** Add File: new.md\n+New.\n*** End Patch")
    backend.script(patch, "Refused.", patch, "Done.")
    ask("code", "Try it.", *MODEL)
    ask("code", "Add it.", "--session", "fix", "--approve", "write", *MODEL)
    ask("sessions", "undo", "fix")
    ask("sessions", "undo", "gone")


def skills(ask, backend):
    ask("skills", "list")
    ask("skills", "show", "house-style")
    ask("skills", "check", ".agents/skills/house-style")
    script = ("--skill-id", "house-style", "--script-id", "scripts/words.sh")
    facts = ask("script-policy", *script)
    approval = [f"--approve-{key.replace('_', '-')}={facts[key]}" for key in ("script_type", "suffix", "byte_size")]
    ask("script-execute", *script, *approval, f"--approve-content-digest=sha256:{'0' * 64}")
    digests = [f"--approve-content-digest={facts['content_digest']}", f"--approve-tree-digest={facts['tree_digest']}"]
    ask("script-execute", *script, *approval, *digests)


def fabric(ask, backend):
    backend.script(then="Thank you.")
    ask("fabric", "list")
    ask("fabric", "info", "reply")
    ask("fabric", "runners")
    ask("fabric", "run", "reply", "-i", "It leaks.", *MODEL)
    ask("fabric", "run", "reply")
    ask("fabric", "run", "absent", "-i", "It leaks.")


def router(ask, backend):
    home = ("--codex-home", "../codex")
    ask("router", "plan", *home)
    ask("router", "install", *home, "--policy", "../policy.toml")
    for command in ("status", "policy", "log"):
        ask("router", command, *home)
    ask("router", "doctor", *home, "--codex", "./absent")
    ask("router", "rollback", *home)
    ask("router", "install", *home, "--policy", "mood.json")


STOPS = {stop.__name__: stop for stop in (agents, account, batches, commits, reviews, coding, skills, fabric, router)}


def visit(stop, cli, backend):
    """Run a stop's commands in a copy of `written/project`. Maps each command line to its exit status and its JSON."""
    answers = {}

    def ask(*arguments):
        result = cli(*arguments, "--json")
        document = json.loads(result.stdout)
        answers[" ".join(arguments)] = (result.exit_code, document)
        return document

    STOPS[stop](ask, backend)
    return answers
