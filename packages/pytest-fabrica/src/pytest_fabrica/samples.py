"""Small fabric agents that are ready to run. Each test gets its own copy."""

from pathlib import Path
from typing import Any

import pytest

Config = dict[str, Any]
_ENTRY_KEYS = ("description", "llm", "preferred_framework", "process", "planning", "memory", "verbose")


@pytest.fixture
def simple_agent_config() -> Config:
    """One entry of an agents file."""
    return _agent("Test Agent", "Give short, correct answers")


@pytest.fixture
def simple_task_config() -> Config:
    """One entry of a tasks file, without its agent."""
    return {"description": "Work out 2 + 2.", "expected_output": "A number"}


@pytest.fixture
def simple_fabric_agent_config(simple_agent_config: Config, simple_task_config: Config) -> Config:
    """`simple_agent_config` as test_agent, which does `simple_task_config` as test_task."""
    task = {**simple_task_config, "agent": "test_agent"}
    return _team("test_fabric_agent", "Answers one question", {"test_agent": simple_agent_config}, {"test_task": task})


@pytest.fixture
def agentic_fabric_agent_config() -> Config:
    """The fabric agent in `agentic_workspace`. Override this fixture to put your own there."""
    agents = {"tester": _agent("Tester", "Find out whether things work")}
    tasks = {"verify": _task("tester", "Check that it works.", "A verdict")}
    return _team("test_fabric_agent", "Runs one check", agents, tasks)


@pytest.fixture
def multi_agent_fabric_agent_config() -> Config:
    """A researcher and a writer. The writer's task has the researcher's as context."""
    agents = {"researcher": _agent("Researcher", "Collect facts"), "writer": _agent("Writer", "Put facts briefly")}
    tasks = {
        "research_task": _task("researcher", "Collect facts about Python.", "A list of facts"),
        "writing_task": {**_task("writer", "Sum up the facts.", "One paragraph"), "context": ["research_task"]},
    }
    return _team("multi_agent_fabric_agent", "Researches, then writes", agents, tasks)


@pytest.fixture
def fabric_agent_with_knowledge(tmp_path: Path) -> Config:
    """A fabric agent with a knowledge folder, whose one file says that the team's color is blue."""
    folder = tmp_path / "knowledge"
    folder.mkdir()
    (folder / "test_info.md").write_text("# The team\n\nThe team's color is blue.\n")
    agents = {"knowledgeable_agent": _agent("Knowledge Expert", "Answer from the files at hand")}
    tasks = {"knowledge_task": _task("knowledgeable_agent", "Name the team's color.", "A color")}
    return {**_team("knowledge_fabric_agent", "Answers from a file", agents, tasks), "knowledge_paths": [folder]}


@pytest.fixture
def temp_fabric_dir(tmp_path: Path) -> Path:
    """`test_package/.fabric`, holding only an empty `fabric_agents` folder."""
    folder = tmp_path / "test_package/.fabric"
    (folder / "fabric_agents").mkdir(parents=True)
    return folder


@pytest.fixture
def agentic_workspace(tmp_path: Path, agentic_fabric_agent_config: Config) -> Path:
    """A project whose package `sample` holds `agentic_fabric_agent_config` as a manifest."""
    import shutil

    import yaml

    config, root = agentic_fabric_agent_config, tmp_path / "workspace"
    name, folder = config.get("name", "test_fabric_agent"), root / "packages/sample/.fabric"
    entry = {key: config[key] for key in _ENTRY_KEYS if key in config}
    entry |= {part: f"fabric_agents/{name}/{part}.yaml" for part in ("agents", "tasks")}
    for number, source in enumerate(config.get("knowledge_paths", ()), 1):
        entry.setdefault("knowledge", []).append(f"knowledge/{number}")
        shutil.copytree(source, folder / entry["knowledge"][-1])
    files = {entry[part]: config.get(part, {}) for part in ("agents", "tasks")}
    files["manifest.yaml"] = {"name": "sample", "fabric_agents": {name: entry}}
    (folder / "fabric_agents" / name).mkdir(parents=True)
    for path, document in files.items():
        (folder / path).write_text(yaml.safe_dump(document, sort_keys=False))
    return root


def _agent(role: str, goal: str) -> Config:
    return {"role": role, "goal": goal, "backstory": "You take part in a test."}


def _task(agent: str, description: str, expected_output: str) -> Config:
    return {"description": description, "expected_output": expected_output, "agent": agent}


def _team(name: str, description: str, agents: Config, tasks: Config) -> Config:
    return {"name": name, "description": description, "agents": agents, "tasks": tasks, "knowledge_paths": []}
