"""Run by `freeze`, with the release installed: it has the release write one sample of each thing that it stores."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import time
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import fabrica
from fabrica import Agent, FileMessage, ImageMessage, TextMessage, ToolError, ToolOutput, history_to_json
from fabrica.batch import Temporal, run_batch_sync
from fabrica.models import CodexModel
from fabrica.sessions import Session
from fabrica.testing import Fault, LoopbackBackend, LoopbackChatGPT, RecordedModel, Reply
from tests.released import tour
from tests.released.tour import PDF, PNG

HERE = Path(__file__).parent
RELEASE = Path(sys.argv[-1])
STORED = RELEASE / "stored"
WORK = Path("/tmp/fabrica-sample")
HOME = WORK / "home"
DATA = HOME / ".local/share/fabrica"
BIN = WORK / "venv/bin"
MODEL = "gpt-5.6-sol"
BROWSER = f"{BIN}/python -c 'import sys, urllib.request; urllib.request.urlopen(sys.argv[1]).read()' %s"


def cli(*arguments):
    done = subprocess.run([BIN / "fabrica", *arguments], input="", capture_output=True, text=True, check=False)
    return SimpleNamespace(exit_code=done.returncode, stdout=done.stdout, stderr=done.stderr)


def cli_json(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def keep(name, source):
    (STORED / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, STORED / name)


def keep_json(name, value, folder=STORED):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n")


@contextmanager
def new_user():
    """In the project of a home that holds only `written/` and a login. Yields the backend."""
    shutil.rmtree(HOME, ignore_errors=True)
    shutil.copytree(HERE / "written", HOME, symlinks=True)
    with LoopbackBackend() as backend, chdir(HOME / "project"):
        os.environ.update(backend.login(HOME / ".codex"), HOME=str(HOME))
        yield backend


def manual(page: int) -> str:
    return f"Page {page}. " + "Descale it monthly. " * 60


def photograph() -> ToolOutput:
    return ToolOutput.image(PNG, caption="The kettle")


def weigh() -> str:
    raise ToolError("The scales are broken.")


def refund(order: str) -> str:
    os._exit(9)


def crashing_conversation():
    """In a process of its own, since it dies in the middle of a call."""
    session = Session("rich", options={"ticket": 17, "tags": ["kettle"]})
    agent = Agent("Help the customer.", model=MODEL, tools=[manual, photograph, weigh, refund], session=session)
    agent.run_sync([TextMessage("Be kind.", role="developer"), TextMessage("My kettle leaks. Ça fuit! 🙂")])
    agent.run_sync(ImageMessage(PNG, text="Here is the crack."))


def sessions(backend):
    full = Fault.failed("context_length_exceeded")
    calls = [("photograph", {}), ("weigh", {}), ("manual", '{"page": '), ("absent", {})]
    backend.script(
        *[Reply("Reading on. " * 30, [("manual", {"page": page})], reasoning="Look it up.") for page in (1, 2, 3)],
        full,
        "The manual says to descale it.",
        "Try descaling it.",
        Reply(calls=calls, reasoning="Compare the two.", commentary="Let me look."),
        Reply(calls=[("refund", {"order": "a17"}), ("manual", {"page": 4})], reasoning="It is broken."),
    )
    assert subprocess.run([sys.executable, __file__, "crash"], check=False).returncode == 9

    backend.script(Reply(calls=[("read_file", {"path": "reviews.csv"})], reasoning="Read them first."))
    flags = ["--instructions", "Be brief.", "--skill", "house-style", "--tools", "read,write", "--approve", "write"]
    flags += ["--output-schema", "mood.json", "--reasoning-effort", "high", "--max-steps", "1", "--timeout", "600"]
    assert cli_json("run", "Note the mood in mood.txt.", "--session", "stopped", *flags)["status"] == "max_steps"

    keep_json("sessions/list.json", cli_json("sessions", "list"))
    for name in ("rich", "stopped"):
        keep_json(f"sessions/{name}.json", cli_json("sessions", "export", name))
    store = DATA / "sessions.db"
    assert not store.with_name("sessions.db-wal").exists()
    keep("sessions/sessions.db", store)

    backend.script("Refunded.")
    assert Agent(model=CodexModel(MODEL), tools=[manual], session="rich").run_sync().succeeded
    keep_json("sessions/rich-resumed-input.json", backend.requests[-1].json["input"])


def conversations(backend):
    """One that was handed over and is paused, with a PDF and a web search, as a session and as a history."""
    searched = Reply(
        "It is recalled.", searches=["kettle recall"], citations=[("https://example.com/recall", "Recall")]
    )
    calls = [("refund_order", {"order": "a17"}), ("refund_order", {"order": "a18"})]
    script = (searched, Reply.call("transfer_to_billing"), Reply(calls=calls, reasoning="Both leak."))
    invoice = [FileMessage(PDF, filename="invoice.pdf"), ImageMessage(PNG, text="Is it recalled?")]

    backend.script(*script)
    desk = tour.support_desk([], session="desk")
    desk.run_sync(invoice)
    assert desk.run_sync("Refund both.").status == "paused"
    keep_json("conversations/desk.json", cli_json("sessions", "export", "desk"))

    backend.script(*script)
    desk = tour.support_desk([])
    paused = desk.run_sync("Refund both.", history=desk.run_sync(invoice).history)
    (STORED / "conversations/history.json").write_text(history_to_json(paused.history))
    backend.script("Refunded.")
    desk.run_sync(history=paused.history, approvals={call.call_id: True for call in paused.pending})
    keep_json("conversations/history-next-request.json", backend.requests[-1].json)

    backend.script(*["Descale it monthly. " * 200] * 3, "They were told to descale it.")
    agent = Agent(model=MODEL, session="compacted")
    for prompt in ("It is slow.", "It is loud.", "It is white."):
        agent.run_sync(prompt)
    asyncio.run(agent.compact())
    keep("conversations/sessions.db", DATA / "sessions.db")
    backend.script("Yes.")
    agent.run_sync("Again?")
    keep_json("conversations/compacted-next-input.json", backend.requests[-1].json["input"])


def coding(backend):
    """Two turns of `fabrica code`, a patch and a command, with the project as it was before each."""
    Path("empty").mkdir()
    Path("run.sh").write_text("echo hi\n")
    Path("run.sh").chmod(0o755)
    Path("link").symlink_to("run.sh")
    patch = "*** Add File: notes/new.md\n+Ça va.\n*** Update File: reviews.csv\n-a21,Fine.\n+a21,Good.\n"
    patch = Reply.call("apply_patch", input=f"*** Begin Patch\n{patch}*** Delete File: mood.json\n*** End Patch")
    command = Reply.call("run_command", command="rm link; rmdir empty; chmod 600 run.sh; echo more >>notes/new.md")
    trees = []
    for call in (patch, command):
        trees.append(tour.project_tree())
        backend.script(call, "Done.")
        answer = cli_json("code", "Tidy up.", "--session", "tidy", "--approve", "write,shell", "--model", MODEL)
        assert answer["status"] == "success" and tour.project_tree() != trees[-1]
    keep_json("coding/trees.json", [*trees, tour.project_tree()])
    keep_json("coding/last-request.json", backend.requests[-1].json)
    with tarfile.open(STORED / "coding/home.tar.gz", "w:gz") as archive:  # git keeps no empty folder, and few modes
        archive.add(DATA, "data")
        archive.add(HOME / "project", "project")


def team(backend):
    """Its digests cover the workspace's path, so that is one which every machine has."""
    backend.script(Reply("Sorry.", citations=[("https://example.com/care", "Care")]), Fault.usage_limit())
    command = ["fabric", "run", "reply", "-i", "It leaks.", "--session", "team", "--workspace", "/usr"]
    assert cli_json(*command)["status"] == "quota_exhausted"
    keep_json("team/command.json", command)
    keep("team/sessions.db", DATA / "sessions.db")


def tables(backend):
    """Half-done batches with attachments, whose results are a workbook and a CSV file."""
    tour.write_receipts()
    for output in ("totals.xlsx", "totals.csv"):
        backend.script("12.50", Fault.usage_limit())
        command = ["batch", "receipts.csv", "-o", output, "-p", "Total? {text}", "--attach", "scan", "-j", "1"]
        assert cli_json(*command)["status"] == "quota_exhausted"
        keep_json(f"batch/{output}-command.json", command)
        keep(f"batch/{output}", output)
        keep(f"batch/{output}.checkpoint", f"{output}.checkpoint")


def recording(backend):
    backend.script(Reply(calls=[("add", {"a": 3, "b": 9})], reasoning="Use the tool."), Reply.json({"value": 12}))
    assert tour.add_up(RecordedModel("recording.json", model=CodexModel(MODEL))).output == 12
    keep("recording.json", "recording.json")


def chatgpt_sign_in(backend):
    with LoopbackChatGPT() as service, mock.patch.dict(os.environ, service.environment):
        assert cli("login").exit_code == 0
        assert cli("login", "--allow-background").exit_code == 0
        assert cli("models").exit_code == 0
    keep("chatgpt/login.json", DATA / "chatgpt/login.json")
    keep("chatgpt/config.toml", HOME / ".config/fabrica/config.toml")
    keep("chatgpt/model-defaults.json", HOME / ".cache/fabrica/model-defaults.json")


def mcp_sign_in(backend):
    from tests.interop.tools.hosted_server import Issuer, mcp_app, serving

    issuer = Issuer()
    with (
        serving(issuer.app, tour.MCP_ISSUER_PORT) as origin,
        serving(partial(mcp_app, issuer=issuer, issuer_origin=origin), tour.MCP_PORT) as server,
    ):
        Path("mcp.json").write_text(json.dumps({"mcpServers": {"web": {"url": f"{server}/mcp"}}}))
        assert cli("mcp", "login", "web", "--mcp-config", "mcp.json").exit_code == 0
    (login,) = DATA.glob("mcp/*.json")
    keep(f"mcp/logins/{login.name}", login)
    keep("mcp/mcp.json", "mcp.json")
    keep_json("mcp/issuer-clients.json", [client.model_dump(mode="json") for client in issuer.clients.values()])


def batches(backend):
    """Each stops at the quota, with rows that have succeeded, have failed and are pending."""
    refused = Fault.http(400, {"detail": "Refused."})
    backend.script(Reply.json({"mood": "mixed"}), Reply.json({"mood": "最高"}), refused, Fault.usage_limit())
    command = ["batch", "reviews.csv", "-o", "moods.jsonl", "-p", "Mood? {text}", "-j", "1", "--tools", "read"]
    command += ["--instructions", "Be brief.", "--skill", "house-style", "--output-schema", "mood.json"]
    assert cli_json(*command)["status"] == "quota_exhausted"
    keep_json("batch/command.json", command)

    backend.script("Sorry.", "We are sorry.", Fault.usage_limit())
    command = ["batch", "reviews.csv", "-o", "replies.jsonl", "-p", "{text}", "-j", "1", "--fabric-agent", "reply"]
    command += ["--model", MODEL, "--reasoning-effort", "low"]
    assert cli_json(*command)["status"] == "quota_exhausted"
    keep_json("batch/fabric-command.json", command)

    backend.script("first", "second", Fault.usage_limit())
    report = run_batch_sync(Agent("Count."), ["again", "again", "again", "last"], "counts.jsonl", concurrency=1)
    assert report.status == "quota_exhausted"
    for output in ("moods.jsonl", "replies.jsonl", "counts.jsonl"):
        keep(f"batch/{output}", output)
        keep(f"batch/{output}.checkpoint", f"{output}.checkpoint")


def router(backend):
    def hook(event, document):
        command = [BIN / "fabrica-router-hook", event, "--codex-home", HOME / "codex"]
        return subprocess.run(command, input=document, capture_output=True, text=True, check=True).stdout

    home = ("--codex-home", "../codex")
    assert cli_json("router", "install", *home, "--policy", "../policy.toml")["state"] == "installed"
    assert not hook("pre-tool-use", tour.spawn("c1"))
    hook("subagent-start", tour.hook_event("SubagentStart", agent_id="a1", agent_type="researcher"))
    assert "deny" in hook("pre-tool-use", tour.spawn("c2", reasoning_effort="ultra"))
    shutil.copytree(HOME / "codex", STORED / "router/codex")
    keep_json("router/log.json", cli_json("router", "log", *home))
    keep_json("router/policy.json", cli_json("router", "policy", *home))


def commits(backend):
    backend.script(tour.DRAFT)
    tour.stage_a_greeting()
    Path(".git/hooks/pre-commit").write_text("#!/bin/sh\nexit 1\n")
    Path(".git/hooks/pre-commit").chmod(0o755)
    assert cli_json("commit", "--yes")["status"] == "commit_failed"
    keep("commit/fabrica-message.json", ".git/fabrica-message.json")
    assert cli("git-hook", "install", "--match-history").exit_code == 0
    keep("commit/prepare-commit-msg", ".git/hooks/prepare-commit-msg")


def skills(backend):
    script = ("--skill-id", "house-style", "--script-id", "scripts/words.sh")
    keep_json("skills/approval.json", cli_json("script-policy", *script))


def memos(backend):
    """A conversation of each framework, saved as its own documentation says."""
    import pydantic_ai
    import strands
    from langchain.agents import create_agent
    from langchain_core.messages import messages_to_dict

    from fabrica.integrations.langchain import FabricaChatModel
    from fabrica.integrations.pydantic_ai import FabricaModel
    from fabrica.integrations.strands import FabricaStrandsModel

    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    def with_langchain(history, prompt):
        agent = create_agent(FabricaChatModel(MODEL), [add])
        messages = agent.invoke({"messages": [*history, ("user", prompt)]})["messages"]
        return messages, messages_to_dict(messages)

    def with_pydantic_ai(history, prompt):
        result = pydantic_ai.Agent(FabricaModel(MODEL), tools=[add]).run_sync(prompt, message_history=history)
        return result.all_messages(), json.loads(result.all_messages_json())

    def with_strands(history, prompt):
        agent = strands.Agent(FabricaStrandsModel(MODEL), history, [strands.tool(add)], callback_handler=None)
        agent(prompt)
        return agent.messages, agent.messages

    for talk in (with_langchain, with_pydantic_ai, with_strands):
        name = talk.__name__.removeprefix("with_")
        call = Reply(calls=[("add", {"a": 3, "b": 9})], reasoning="Use the tool.", commentary="Adding.")
        backend.script(call, Reply("12", reasoning="Report it."), "You are welcome.")
        history, saved = talk([], "3 + 9?")
        keep_json(f"memos/{name}.json", saved)
        talk(history, "Thanks.")
        keep_json(f"memos/{name}-next-input.json", backend.requests[-1].json["input"])


def temporal(backend):
    """A batch that was sent and left, and the histories of its two workflows once a worker has been through them."""
    address = "127.0.0.1:7233"
    server = [sys.argv[1], "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--log-level", "never"]
    command = ["batch", "receipts.csv", "-o", "moods.jsonl", "-p", "Mood? {text}", "-j", "1", "--model", MODEL]
    command += ["--instructions", "Be brief.", "--output-schema", "mood.json", "--max-steps", "3"]
    command += ["--attach", "scan"]
    tour.write_receipts()
    short_legs = "from fabrica.batch.temporal import workflow; workflow.MAX_LEG_ROWS = 3; import fabrica.__main__"
    backend.script(Reply.json({"mood": "mixed"}), Fault.http(400, {"detail": "No."}), then=Reply.json({"mood": "ok"}))

    async def histories():
        client = await Temporal(address).connect()
        ids = sorted([each.id async for each in client.list_workflows()])
        return {id: (await client.get_workflow_handle(id).fetch_history()).to_json() for id in ids}

    with running(server):
        while subprocess.run([sys.argv[1], "workflow", "list"], capture_output=True, check=False).returncode:
            time.sleep(0.2)
        subprocess.run([sys.executable, "-c", short_legs, *command, "--temporal", address, "--detach"], check=True)
        keep("temporal/moods.jsonl.checkpoint", "moods.jsonl.checkpoint")
        with running([BIN / "fabrica", "worker", "--temporal", address]):
            assert cli_json(*command, "--temporal", address)["succeeded"] == 4
        found = json.dumps({id: json.loads(history) for id, history in asyncio.run(histories()).items()})
    keep_json("temporal/histories.json", json.loads(found.replace(f"@{socket.gethostname()}", "@localhost")))
    keep_json("temporal/command.json", command)
    keep("temporal/moods.jsonl", "moods.jsonl")


@contextmanager
def running(command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def isolate():
    assert Path(fabrica.__file__).is_relative_to(WORK), "Run `freeze`, which installs the release."
    for name in [name for name in os.environ if name not in ("HOME", "PYTHONPATH")]:
        del os.environ[name]
    os.environ.update(PATH=f"{BIN}:/usr/bin:/bin", LANG="C.UTF-8", CREWAI_DISABLE_TELEMETRY="true", BROWSER=BROWSER)


def main():
    isolate()
    shutil.rmtree(RELEASE, ignore_errors=True)
    writers = [sessions, conversations, coding, team, batches, tables, router, commits, skills, memos]
    for write in [*writers, recording, chatgpt_sign_in, mcp_sign_in, temporal]:
        with new_user() as backend:
            write(backend)


if __name__ == "__main__":
    crashing_conversation() if sys.argv[1] == "crash" else main()
