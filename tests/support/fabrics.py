"""Manifests for tests, and the behaviour that every runtime must share."""

import asyncio
import json
import re
import shutil
import textwrap
from pathlib import Path

import pytest

from fabrica import Agent
from fabrica.fabric import ManifestError, compose_fabric_agent, find_fabric_agent, get_runner
from fabrica.fabric.documents import parse_document
from fabrica.fabric.drawing import draw_tasks
from fabrica.fabric.team import parse_team
from fabrica.testing import Fault, Reply, ScriptedModel
from tests.support import ROOT, wait_until

MANIFEST = "fabric_agents:\n  crew:\n    agents: agents.yaml\n    tasks: tasks.yaml\n"
SCORES = {"type": "array", "items": {"type": "integer", "minimum": 1}}
ANNOUNCEMENT = "Change your timeouts: they are in seconds now."


def write_team(agents="a:\n  role: Helper\n", tasks="t:\n  description: Do it\n", *, entry="", folder=".fabric"):
    """A package with the fabric agent `crew`. `entry` is more lines for its entry."""
    folder = Path(folder).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "manifest.yaml").write_text(MANIFEST + textwrap.indent(entry, "    "))
    (folder / "agents.yaml").write_text(textwrap.dedent(agents))
    (folder / "tasks.yaml").write_text(textwrap.dedent(tasks))
    return folder


def team_with_tools(*references):
    return write_team(f"a:\n  role: Helper\n  tools: {json.dumps(references)}\n")


def solo(*tools, **agent):
    """A hand-made configuration of one agent and one task."""
    return {
        "agents": {"a": {"role": "Helper", "tools": list(tools), **agent}},
        "tasks": {"t": {"description": "Do it"}},
    }


def copy_example():
    shutil.copytree(ROOT / "examples/team", ".", dirs_exist_ok=True)


def play_example(request):
    """Answers the example's tasks in any order, and only from what the request holds."""
    sent = request.body.decode()
    if "Write the announcement" in sent:
        return ANNOUNCEMENT if "FACT:seconds" in sent and "OUTLINE:styled" in sent else "The context is missing."
    if "Outline a release" in sent:
        return "OUTLINE:styled" if "no exclamation marks" in sent and "FACT:" not in sent else "The style is missing."
    if not request.tool_outputs:
        return Reply.call("read_file", path="CHANGES.md") if "Read CHANGES.md" in sent else "The input is missing."
    return "FACT:seconds" if "not milliseconds" in str(request.tool_outputs) else "The file is missing."


def said(request):
    """All the text of a `ModelRequest`."""
    return "\n".join(
        [request.instructions, *(getattr(i, "text", getattr(i, "result_text", "")) for i in request.items)]
    )


class Conformance:
    """Subclass it with a `runtime` fixture."""

    def test_the_example_manifest_from_the_command_line(self, runtime, backend, cli):
        copy_example()
        backend.script(then=play_example)
        ran = cli("fabric", "run", "announce", "-i", "CHANGES.md", "--framework", runtime, "--json")
        result = json.loads(ran.stdout)
        assert (result["status"], result["output"], result["framework_used"]) == ("success", ANNOUNCEMENT, runtime)
        assert result["tasks"] == {"facts": "FACT:seconds", "outline": "OUTLINE:styled", "announcement": ANNOUNCEMENT}
        assert result["usage"]["requests"] == len(backend.requests) == 4 and not backend.refusals
        assert "announcement: done (3 of 3)" in ran.stderr
        for request in backend.requests:
            sent, tools = request.body.decode(), [tool["name"] for tool in request.json.get("tools", ())]
            if "Read CHANGES.md" in sent:
                assert tools == ["read_file"] and "Senior Python Engineer" in sent and "A bullet for each" in sent
            else:
                assert tools == [] and "never invent a feature" in sent

    async def test_events_name_their_task_and_agent(self, runtime, backend):
        copy_example()
        backend.script(then=play_example)
        events = []
        agent = compose_fabric_agent(find_fabric_agent("announce"), runtime)
        assert (await agent.run({"input": "CHANGES.md"}, on_event=events.append)).output == ANNOUNCEMENT
        facts = [each for each in events if each.task == "facts"]
        kinds = [each.event.event_type if each.event else each.phase for each in facts]
        assert [kind for kind in kinds if kind != "text_delta"] == ["start", "usage", "tool", "tool", "usage", "finish"]
        assert {each.agent for each in facts} == {"analyst"} and facts[-1].text == "FACT:seconds"

    def test_a_task_waits_for_all_its_context_and_runs_once(self, runtime):
        contexts = {"a: x|y": [], "b": ["a: x|y"], "c": ["b"], "lone": [], "end": ["a: x|y", "c"]}
        tasks = {name: {"description": f"JOB<{name}>", "context": context} for name, context in contexts.items()}
        model = ScriptedModel(then=lambda request: "OUT<" + said(request).split("JOB<")[1].split(">")[0] + ">")
        result = compose_fabric_agent({**solo(), "tasks": tasks}, runtime, model=model).run_sync()
        assert result.output == "OUT<end>" and len(model.requests) == 5
        for name, context in contexts.items():
            sent = next(said(each) for each in model.requests if f"JOB<{name}>" in said(each))
            assert [other for other in contexts if f"OUT<{other}>" in sent] == context

    def test_braces_in_an_input_stay_text(self, runtime):
        model = ScriptedModel("ok")
        config = {**solo(), "tasks": {"t": {"description": 'Explain {input} as {"a": 1} with {{input}}'}}}
        assert compose_fabric_agent(config, runtime, model=model).run_sync({"input": "f'{x}' é"}).output == "ok"
        assert """Explain f'{x}' é as {"a": 1} with {input}""" in said(model.requests[0])

    def test_a_failing_tool_is_told_to_the_model(self, runtime):
        def divide(a: int, b: int) -> float:
            """Divide."""
            return a / b

        model = ScriptedModel(Reply.call("divide", a=1, b=0), "No such number.")
        assert compose_fabric_agent(solo(divide), runtime, model=model).run_sync().output == "No such number."
        assert "ZeroDivisionError" in said(model.requests[1])

    def test_a_model_failure_keeps_its_code_and_the_finished_tasks(self, runtime, backend, cli):
        write_team(tasks="one:\n  description: A\ntwo:\n  description: B\nthree:\n  description: C\n")
        backend.script("first", then=Fault.usage_limit())
        ran = cli("fabric", "run", "crew", "--framework", runtime, "--json")
        result = json.loads(ran.stdout)
        assert (ran.exit_code, result["status"], result["tasks"]) == (1, "quota_exhausted", {"one": "first"})
        assert "`two`" in result["error"] and len(backend.requests) == 2 and "Traceback" not in ran.stderr

    def test_max_iter_stops_an_agent(self, runtime):
        calls = []

        def again(turn: int) -> str:
            """Once more."""
            calls.append(turn)
            return "again"

        model = ScriptedModel(then=lambda _: Reply.call("again", turn=len(calls)))
        result = compose_fabric_agent(solo(again, max_iter=3), runtime, model=model).run_sync()
        assert (result.status, len(model.requests), calls) == ("max_steps", 3, [0, 1]) and "max_iter" in result.error

    async def test_cancelling_stops_the_tool_and_asks_the_model_no_more(self, runtime):
        started, cancelled = asyncio.Event(), asyncio.Event()

        async def wait() -> str:
            """Wait."""
            try:
                started.set()
                await asyncio.sleep(600)
            finally:
                cancelled.set()

        model = ScriptedModel(Reply.call("wait"), then="late")
        running = asyncio.create_task(compose_fabric_agent(solo(wait), runtime, model=model).run())
        await started.wait()
        running.cancel()
        await asyncio.wait([running])
        await asyncio.sleep(0.1)  # time for a framework's thread to ask again, if it could
        assert (running.cancelled(), cancelled.is_set(), len(model.requests)) == (True, True, 1)

    async def test_cancelling_closes_the_models_connection(self, runtime, backend):
        backend.script(Fault.silence("One"))
        heard = asyncio.Event()
        agent = compose_fabric_agent(solo(), runtime)
        running = asyncio.create_task(agent.run(on_event=lambda each: each.event and heard.set()))
        await heard.wait()
        running.cancel()
        await asyncio.wait([running])
        await asyncio.to_thread(wait_until, lambda: backend.open_connections == 0)

    def test_a_timeout(self, runtime):
        model = ScriptedModel(then=Reply("late", delay=600))
        assert compose_fabric_agent(solo(), runtime, model=model, timeout=0.05).run_sync().status == "timeout"

    def test_a_stream_that_breaks_off_is_retried_whatever_the_next_attempt_says(self, runtime, backend, quick_retries):
        backend.script(Fault.cut("Hel"), "Goodbye.")
        events = []
        assert compose_fabric_agent(solo(), runtime).run_sync(on_event=events.append).output == "Goodbye."
        assert {"text_delta", "retry"} <= {each.event.event_type for each in events if each.event}

    def test_arguments_that_are_not_json_go_back_to_the_model(self, runtime, backend):
        calls = []

        def wipe(folder: str = "everything") -> None:
            """Wipe."""
            calls.append(folder)

        backend.script(Reply(calls=[("wipe", '{"folder": "tm')]), lambda request: request.tool_outputs[0])
        assert "must be one JSON object" in compose_fabric_agent(solo(wipe), runtime).run_sync().output
        assert not calls

    @pytest.mark.parametrize("phase", ["start", "progress", "finish"])
    def test_a_listeners_exception_reaches_the_caller(self, runtime, phase):
        def listen(event):
            if event.phase == phase:
                raise KeyError("mine")

        model = ScriptedModel(then=Reply("late", delay=600 * (phase == "start")))
        with pytest.raises(KeyError, match="mine"):
            compose_fabric_agent(solo(), runtime, model=model).run_sync(on_event=listen)

    def test_delegation(self, runtime):
        def secret() -> int:
            """The number."""
            return 41

        call = Reply.call("delegate_to_coworker", coworker="expert", task="Find the number")
        if runtime == "crewai":
            call = Reply.call("delegate_work_to_coworker", coworker="expert", task="Find the number", context="None")
        model = ScriptedModel(call, Reply.call("secret"), "It is 41.", "Done: 41")
        agents = {"lead": {"allow_delegation": True}, "expert": {"tools": [secret]}}
        config = {"agents": agents, "tasks": {"t": {"description": "Ask", "agent": "lead"}}}
        result = compose_fabric_agent(config, runtime, model=model).run_sync()
        assert (result.output, result.usage.requests) == ("Done: 41", 4)
        assert [tool.name for tool in model.requests[1].tools] == ["secret"] and "It is 41." in said(model.requests[3])

    def test_an_agent_inside_a_tool_counts_once_in_the_teams_usage(self, runtime):
        async def consult() -> str:
            """Ask."""
            return (await Agent(model=ScriptedModel("42")).run("?")).output

        model = ScriptedModel(Reply.call("consult"), "ok")
        assert compose_fabric_agent(solo(consult), runtime, model=model).run_sync().usage.requests == 3

    def test_a_typed_task_is_repaired_and_its_value_reaches_the_result_the_next_task_and_a_file(
        self, runtime, backend, cli
    ):
        tasks = """
            scores: {description: Score, output_schema: scores.json, output_file: out/scores.json}
            verdict: {description: Judge, output_schema: verdict.json}
        """
        folder = write_team("a: {tools: [list_files]}", tasks)
        (folder / "scores.json").write_text(json.dumps(SCORES))
        (folder / "verdict.json").write_text('{"type": "object", "properties": {"why": {"type": "string"}}}')
        verdict = {"why": "Final Answer: good"}
        backend.script(Reply.call("list_files"), '{"value": [0]}', '{"value": [3, 4]}', Reply.json(verdict))
        ran = cli("fabric", "run", "crew", "--framework", runtime, "--allow-tool", "output_file", "--json")
        result = json.loads(ran.stdout)
        assert (result["output"], result["values"]) == (verdict, {"scores": [3, 4], "verdict": verdict}), result
        assert result["usage"]["requests"] == 4 and not backend.refusals
        assert all(each.json["text"]["format"]["strict"] for each in backend.requests)
        assert "minimum of 1" in backend.requests[2].body.decode() and "[3, 4]" in backend.requests[3].body.decode()
        assert json.loads(Path("out/scores.json").read_text()) == [3, 4]

    def test_a_typed_task_that_never_fits_fails(self, runtime):
        config = {**solo(), "tasks": {"t": {"description": "Score", "output_schema": SCORES}}}
        result = compose_fabric_agent(config, runtime, model=ScriptedModel(then="Three.")).run_sync()
        assert (result.status, result.usage.requests, result.task_values) == ("invalid_output", 3, {})

    def test_a_session_goes_on_without_paying_for_finished_tasks(self, runtime, backend, cli):
        tasks = "one: {description: A, output_schema: s.json}\ntwo: {description: B}\nthree: {description: C}\n"
        (write_team(tasks=tasks) / "s.json").write_text(json.dumps(SCORES))

        def run(*replies):
            before = len(backend.requests)
            backend.script(*replies)
            ran = cli("fabric", "run", "crew", "--framework", runtime, "--session", "s", "--json")
            assert len(backend.requests) - before == len(replies)
            return json.loads(ran.stdout)

        assert run('{"value": [71, 72]}', Fault.usage_limit())["status"] == "quota_exhausted"
        result = run("SECOND", "THIRD")
        assert (result["output"], result["values"], result["usage"]["requests"]) == ("THIRD", {"one": [71, 72]}, 2)
        assert all(text in backend.requests[-1].body.decode() for text in ("[71, 72]", "SECOND"))
        assert run()["tasks"] == result["tasks"]
        Path(".fabric/tasks.yaml").write_text(tasks.replace("B", "Edited"))
        assert run("2nd", "3rd")["tasks"] == {"one": "[71, 72]", "two": "2nd", "three": "3rd"}

    def test_a_file_that_fails_ends_the_run_and_its_result_is_not_lost(self, runtime):
        write_team(tasks="one: {description: A, output_file: out.md}\ntwo: {description: B}\n")
        Path("out.md").write_bytes(b"\xff")
        model = ScriptedModel("Text", "end")
        agent = compose_fabric_agent(find_fabric_agent("crew"), runtime, model=model, allow_tools=["output_file"])
        failed = agent.run_sync(session="s")
        assert (failed.task_outputs, failed.steps) == ({"one": "Text"}, 1) and "`one` failed. out.md" in failed.error
        Path("out.md").unlink()
        assert agent.run_sync(session="s").output == "end" and Path("out.md").read_text() == "Text\n"

    def test_all_tasks_share_a_conversation_id_and_begin_with_the_knowledge(self, runtime, backend):
        copy_example()
        backend.script(then=play_example)
        assert compose_fabric_agent(find_fabric_agent("announce"), runtime).run_sync({"input": "CHANGES.md"}).succeeded
        assert len({each.headers["session-id"] for each in backend.requests}) == 1
        assert all(each.instructions.startswith("<knowledge") for each in backend.requests)
        assert all(each.instructions.count("<knowledge") == 1 for each in backend.requests)

    def test_only_the_agent_that_names_web_searches(self, runtime, backend):
        write_team("a: {tools: [web]}\nb: {}\n", "one: {description: A, agent: a}\ntwo: {description: B, agent: b}\n")
        backend.script(Reply("found", searches=["news"], citations=[("https://example.com/a", "A")]), "done")
        agent = compose_fabric_agent(find_fabric_agent("crew"), runtime, allow_tools=["web"])
        events = []
        result = agent.run_sync(on_event=events.append)
        assert (result.output, [each.title for each in result.citations]) == ("done", ["A"])
        assert [each.event.tool_name for each in events if hasattr(each.event, "tool_name")] == ["web_search"] * 2
        assert [[tool["type"] for tool in each.json.get("tools", ())] for each in backend.requests] == [
            ["web_search"],
            [],
        ]

    def test_a_kept_task_keeps_its_sources(self, runtime, backend):
        tasks = "one: {description: A}\ntwo: {description: B}\n"
        write_team("a: {tools: [web]}", tasks)
        first, second, third = (Reply(name, citations=[(f"https://example.com/{name}", name)]) for name in "ABC")
        backend.script(first, Fault.usage_limit(), second, third)

        def run():
            return compose_fabric_agent(find_fabric_agent("crew"), runtime, allow_tools=["web"]).run_sync(session="s")

        assert run().status == "quota_exhausted"
        resumed = run()
        assert [each.title for each in resumed.citations] == ["A", "B"] and run().citations == resumed.citations
        Path(".fabric/tasks.yaml").write_text(tasks.replace("B", "Edited"))
        assert [each.title for each in run().citations] == ["A", "C"]

    def test_the_parts_are_of_the_runtimes_own_kind(self, runtime):
        runner = get_runner(runtime, model=ScriptedModel())
        agent = runner.build_agent({"role": "Reader", "tools": ["read_file"]})
        assert type(agent).__module__.partition(".")[0] == {"native": "fabrica"}.get(runtime, runtime)
        task = runner.build_task({"description": "Read"}, agent)
        assert (task["agent"] if isinstance(task, dict) else task.agent) is agent
        names = {"crewai": "FabricaLLM", "langgraph": "FabricaChatModel", "strands": "FabricaStrandsModel"}
        assert type(runner.get_llm()).__name__ == names.get(runtime, "ScriptedModel")


class Concurrency:
    """For every runtime but CrewAI, whose Crew runs one task at a time."""

    def test_independent_tasks_run_at_once(self, runtime):
        both = asyncio.Barrier(2)

        async def meet() -> str:
            """Wait for the other."""
            await both.wait()
            return "met"

        model = ScriptedModel(then=lambda request: "done" if "met" in said(request) else Reply.call("meet"))
        tasks = {name: {"description": "Go", "context": []} for name in "ab"}
        result = compose_fabric_agent({**solo(meet), "tasks": tasks}, runtime, model=model, timeout=30).run_sync()
        assert result.task_outputs == {"a": "done", "b": "done"}

    async def test_a_failure_cancels_the_other_tasks(self, runtime):
        def play(request):
            if "slow" in said(request):
                return Reply("x", delay=600)
            return Fault.usage_limit() if "met" in said(request) else Reply.call("meet")

        async def meet() -> str:
            """Wait until the other has asked the model."""
            await asyncio.to_thread(wait_until, lambda: len(model.requests) == 2)
            return "met"

        model, events = ScriptedModel(then=play), []
        tasks = {name: {"description": name, "context": []} for name in ("slow", "bad")}
        agent = compose_fabric_agent({**solo(meet), "tasks": tasks}, runtime, model=model)
        result = await agent.run(on_event=events.append)
        assert (result.status, result.task_outputs) == ("quota_exhausted", {})
        assert [each.task for each in events if each.phase == "failed"] == ["bad"]


def check_mutated_manifests(rng, rounds):
    """Damage the example's files at random. Returns how many loaded, and how many were refused with a place."""
    sources = {name: (ROOT / f"examples/team/.fabric/{name}.yaml").read_text() for name in ("agents", "tasks")}
    pieces = [
        *"{}[]:,#&*!|>-?'\"\n\t \xa0\x85é",
        "<<: ",
        "&a ",
        "*a",
        "null",
        "\n  ",
        "---\n",
        "llm: ",
        "tools: ",
        "{x}",
    ]
    loaded = 0
    for _ in range(rounds):
        texts, name = dict(sources), rng.choice([*sources])
        for _ in range(rng.randint(1, 4)):
            at, start = rng.randrange(len(texts[name])), rng.randrange(len(texts[name]))
            piece = rng.choice([*pieces, *[texts[name][start : start + 20]] * 5])
            texts[name] = texts[name][:at] + piece + texts[name][at + rng.choice([0, 0, 1, 9]) :]
        try:
            team = parse_team({key: parse_document(text, key) for key, text in texts.items()})
        except ManifestError as error:
            assert re.match(r"(agents|tasks):\d+: |.* has no (agents|tasks)", str(error)), (texts[name], error)
        else:
            assert draw_tasks(team.with_inputs(dict.fromkeys(team.inputs, "x")))
            loaded += 1
    return loaded, rounds - loaded
