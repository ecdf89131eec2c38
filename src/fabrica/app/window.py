"""`/context`: what fills the model's window, and what a step costs because of it."""

import heapq
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from fabrica.app.account import bar
from fabrica.app.conversation import Conversation
from fabrica.app.updates import Notice, Table, Updates
from fabrica.app.wording import counted, credits_text
from fabrica.coding.context import CodingContext
from fabrica.core import threads
from fabrica.core.inbox import topic_of
from fabrica.core.messages import Item, Message, TextMessage, ToolCallRequest, ToolCallResult
from fabrica.core.ports import Toolset
from fabrica.core.records import to_json
from fabrica.core.tools import RegisteredTool
from fabrica.core.usage import Usage
from fabrica.engine.sizes import estimated_tokens

_LARGEST = 5


async def show_context(conversation: Conversation, _: str) -> Updates:
    history = await conversation.load()
    parts = await threads.in_thread(_instruction_parts, conversation, history)
    parts.update(await _tool_parts(conversation))
    for item in history:
        parts[_label(item)] += estimated_tokens([item])
    estimate = parts.total()
    total = max(estimate, conversation.context_tokens)
    window = conversation.model.context_window
    parts["Other, by the backend's count"] = total - estimate
    yield Notice(f"About {total:,} of {window:,} tokens, {total / window:.0%} of the window.", "answer")
    yield Table([(f"{size:>9,}", bar(size / total), label) for label, size in parts.items() if size])
    if largest := _largest_results(history):
        yield Notice("\nThe largest results, which /compact would shorten:", "answer")
        yield Table(largest)
    if rate := conversation.model.find_rate():
        cached = credits_text(rate.credits(Usage(total, cached_tokens=total)))
        fresh = credits_text(rate.credits(Usage(total)))
        yield Notice(f"\nThe input of a step now costs about {cached} if it is cached, and {fresh} if not.", "answer")


def _instruction_parts(conversation: Conversation, history: Sequence[Item]) -> Counter[str]:
    agent = conversation.agent
    sections = {"Instructions": str(agent.instructions)}
    if isinstance(agent.instructions, CodingContext):
        sections = dict(agent.instructions.loaded.sections)
        if "AGENTS.md" not in map(topic_of, history):  # it will go with the first message
            sections["AGENTS.md"] = agent.instructions.loaded.agents_md
    return Counter({label: _tokens(text) for label, text in sections.items()})


async def _tool_parts(conversation: Conversation) -> dict[str, int]:
    """The tokens of the tools' definitions: ours together, and each MCP server's by itself."""
    by_server: dict[str | None, list[Any]] = {}
    async with AsyncExitStack() as resources:
        for each in conversation.agent.tools:
            tools = await resources.enter_async_context(each.open()) if isinstance(each, Toolset) else [each]
            for definition in [tool.definition for tool in tools if isinstance(tool, RegisteredTool)]:
                server = conversation.servers.server_of(definition.name) if conversation.servers else None
                sent = [definition.name, definition.description, definition.grammar or definition.argument_schema]
                by_server.setdefault(server, []).append(sent)
    parts = {}
    for server, sent in by_server.items():
        parts[f"MCP server {server} ({counted(len(sent), 'tool')})" if server else "Tools"] = _tokens(to_json(sent))
    return parts


def _label(item: Item) -> str:
    if isinstance(item, ToolCallResult):
        return "Loaded skills" if item.tool_name == "load_skill" else "Tool results"
    if topic_of(item) == "AGENTS.md":
        return "AGENTS.md"
    return "Messages and attachments" if isinstance(item, Message) else "The model's answers and calls"


def _largest_results(history: Sequence[Item]) -> list[tuple[str, str]]:
    calls = {item.call_id: item for item in history if isinstance(item, ToolCallRequest)}
    results = [item for item in history if isinstance(item, ToolCallResult)]
    rows = []
    for result in heapq.nlargest(_LARGEST, results, key=lambda each: estimated_tokens([each])):
        arguments = calls[result.call_id].arguments.values() if result.call_id in calls else ()
        texts = [value for value in arguments if isinstance(value, str)]  # a bare number or flag would say nothing
        rows.append((f"{estimated_tokens([result]):>9,}", " ".join([result.tool_name, *texts])[:100]))
    return rows


def _tokens(text: str) -> int:
    return estimated_tokens([TextMessage(text)]) if text.strip() else 0
