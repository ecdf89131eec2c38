"""`/context`: what fills the model's window, and what a step costs because of it."""

import heapq
from collections import Counter
from collections.abc import Sequence
from typing import Any

from fabrica.app.account import bar
from fabrica.app.conversation import Conversation
from fabrica.app.updates import Notice, Table, Updates
from fabrica.app.wording import counted, credits_text
from fabrica.coding.context import CodingContext
from fabrica.core import threads
from fabrica.core.messages import Item, Message, TextMessage, ToolCallRequest, ToolCallResult
from fabrica.core.records import to_json
from fabrica.core.usage import Usage
from fabrica.engine.sizes import estimated_tokens

_LARGEST = 5


async def show_context(conversation: Conversation, _: str) -> Updates:
    history = await conversation.load()
    parts = await threads.in_thread(_standing_parts, conversation)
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


def _standing_parts(conversation: Conversation) -> Counter[str]:
    """The tokens that go with every request, by what they are for."""
    agent = conversation.agent
    sections = {"Instructions": str(agent.instructions)}
    if isinstance(agent.instructions, CodingContext):
        sections = dict(agent.instructions.loaded.sections)
    parts = Counter({label: _tokens(text) for label, text in sections.items()})
    tools: dict[str | None, list[Any]] = {}
    for tool in conversation.offered_tools():
        server = conversation.servers.server_of(tool["name"]) if conversation.servers else None
        tools.setdefault(server, []).append(tool)
    for server, offered in tools.items():
        parts[f"MCP server {server} ({counted(len(offered), 'tool')})" if server else "Tools"] = _tokens(
            to_json(offered)
        )
    return parts


def _label(item: Item) -> str:
    if isinstance(item, ToolCallResult):
        return "Loaded skills" if item.tool_name == "load_skill" else "Tool results"
    return "Messages and attachments" if isinstance(item, Message) else "The model's answers and calls"


def _largest_results(history: Sequence[Item]) -> list[tuple[str, str]]:
    calls = {item.call_id: item for item in history if isinstance(item, ToolCallRequest)}
    results = [item for item in history if isinstance(item, ToolCallResult)]
    rows = []
    for result in heapq.nlargest(_LARGEST, results, key=lambda each: estimated_tokens([each])):
        arguments = calls[result.call_id].arguments.values() if result.call_id in calls else ()
        rows.append((f"{estimated_tokens([result]):>9,}", " ".join([result.tool_name, *map(str, arguments)])[:100]))
    return rows


def _tokens(text: str) -> int:
    return estimated_tokens([TextMessage(text)]) if text.strip() else 0
