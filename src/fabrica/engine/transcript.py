"""The items of a run, written to the journal before anything acts on them."""

import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fabrica.core.errors import InputError
from fabrica.core.history import Bookmark, History, open_calls, pending_calls
from fabrica.core.inbox import note_on, topic_of
from fabrica.core.messages import Item, OutputItem, TextMessage, ToolCallRequest, ToolCallResult, unanswered_calls
from fabrica.core.ports import Journal
from fabrica.core.usage import Usage
from fabrica.engine.sizes import estimated_tokens

_MAX_SETTLED = 200  # the bookmark is stored with every write


class Transcript:
    def __init__(self, history: History, journal: Journal | None, conversation_id: str | None = None) -> None:
        """`conversation_id` serves if the conversation has none yet."""
        source = history if journal is None else journal
        self.items = list(history if journal is None else journal.history)
        self.conversation_id = source.conversation_id or conversation_id or new_conversation_id()
        self.bookmark = source.bookmark
        self.tokens = estimated_tokens(self.items)  # of the next request: as the backend last counted, plus a guess
        self._journal = journal
        self._begun = set(self.bookmark.children)
        self._notes = _notes_in(self.items)

    async def add(self, items: Sequence[Item], usage: Usage | None = None) -> None:
        if self._journal and (items or usage):
            await self._journal.append(items, usage)
        self.items += items
        self.tokens += estimated_tokens(items)
        self._notes.update(_notes_in(items))

    def unsaid(self, notes: Sequence[TextMessage]) -> list[TextMessage]:
        """The notes that differ from the last word on their topic."""
        return [note for topic, note in _notes_in(notes).items() if note != self._notes.get(topic, note_on(topic, ""))]

    async def begin(self, call: ToolCallRequest) -> None:
        if self._journal:
            await self._journal.begin(call)
        self._begun.add(call.call_id)

    async def replace(self, items: list[Item]) -> None:
        if self._journal:
            await self._journal.compact(items)
        self.items = items
        self._notes = _notes_in(items)
        self.tokens = estimated_tokens(items)

    async def mark(self, bookmark: Bookmark) -> None:
        if self._journal and bookmark != self.bookmark:
            await self._journal.mark(bookmark)
        self.bookmark = bookmark

    async def decide(self, approvals: Mapping[str, bool | str]) -> None:
        """Take a person's decisions. One on a call that already has its result is a repeat, and changes nothing."""
        if unknown := approvals.keys() - self._used_call_ids():
            message = f"There is no call {min(unknown)!r} to approve. Use the `call_id`s of `result.pending`."
            raise InputError(message, code="unknown_call")
        waiting = {call.call_id for call in open_calls(self.items, self.bookmark)}
        for call_id in approvals.keys() - waiting:
            if approvals[call_id] is True and self._was_turned_down(call_id):
                message = f"The call {call_id!r} has been denied, or dropped by a later prompt, and will not run."
                raise InputError(f"{message} Ask the agent again.", code="unknown_call")
        decisions = {call_id: decision for call_id, decision in approvals.items() if call_id in waiting}
        await self.mark(replace(self.bookmark, decisions={**self.bookmark.decisions, **decisions}))

    async def pause(self, calls: Sequence[ToolCallRequest], children: Mapping[str, History]) -> None:
        """Note the calls that wait for a person, and the child agents that have paused."""
        bookmark = _settled(self.bookmark, self.items)
        bookmark = replace(bookmark, children={**bookmark.children, **children})
        pending = tuple(call.call_id for call in open_calls(calls, bookmark))
        await self.mark(replace(bookmark, pending=pending))

    async def take_child(self, call_id: str) -> History | None:
        """The paused agent behind a call, with the decisions on its calls. Once taken, a crash cannot run it twice."""
        children = dict(self.bookmark.children)
        child = children.pop(call_id, None)
        if child is None:
            return None
        decisions = dict(child.bookmark.decisions)
        for key, decision in self.bookmark.decisions.items():
            if key.startswith(f"{call_id}/"):
                decisions[key.removeprefix(f"{call_id}/")] = decision
        await self.mark(replace(self.bookmark, children=children))
        return History.create(child, child.conversation_id, replace(child.bookmark, decisions=decisions))

    async def settle(self) -> None:
        """Forget the pauses and decisions of calls that have their result, so that they can fit no other call."""
        await self.mark(_settled(self.bookmark, self.items))

    async def hand_over(self, path: tuple[str, ...], call_id: str) -> None:
        await self.mark(replace(self.bookmark, handoffs=path, handed_over_by=call_id))

    async def end(self, status: str) -> None:
        if self._journal:
            await self._journal.end(status)

    def pending_calls(self) -> tuple[ToolCallRequest, ...]:
        return tuple(pending_calls(self.items, self.bookmark))

    def latest_results(self) -> list[ToolCallResult]:
        """The results since the model last wrote."""
        results = []
        for item in reversed(self.items):
            if isinstance(item, OutputItem):
                break
            if isinstance(item, ToolCallResult):
                results.append(item)
        return results[::-1]

    def with_unique_call_ids(self, items: Sequence[Item]) -> list[Item]:
        """Some servers number their calls afresh in each response. An old approval must not fit a new call."""
        used = self._used_call_ids()
        unique: list[Item] = []
        for item in items:
            if isinstance(item, ToolCallRequest):
                if item.call_id in used:
                    item = replace(item, call_id=f"call_{os.urandom(8).hex()}")
                used.add(item.call_id)
            unique.append(item)
        return unique

    def closing_results(self) -> list[ToolCallResult]:
        """A result for each call that has none."""
        calls = unanswered_calls(self.items)
        return [ToolCallResult.interrupted(call, started=call.call_id in self._begun) for call in calls]

    def history(self, *, paused: bool) -> History:
        """The items in a state that any model will accept. Only a pause leaves calls open."""
        if paused:
            return History.create(self.items, self.conversation_id, self.bookmark)
        items = [*self.items, *self.closing_results()]
        return History.create(items, self.conversation_id, _settled(self.bookmark, items))

    def _was_turned_down(self, call_id: str) -> bool:
        for item in reversed(self.items):
            if isinstance(item, ToolCallResult) and item.call_id == call_id:
                dropped = ToolCallResult.interrupted(ToolCallRequest(call_id, item.tool_name), started=False)
                return item.status == "denied" or item == dropped
        return False

    def _used_call_ids(self) -> set[str | None]:
        """Also those that matter still, although a compaction has removed their calls."""
        called = (item.call_id for item in self.items if isinstance(item, ToolCallRequest))
        return {*called, *self.bookmark.pending, *self.bookmark.settled, self.bookmark.handed_over_by}


def _notes_in(items: Sequence[Item]) -> dict[str, TextMessage]:
    """The latest note on each topic."""
    return {topic: item for item in items if isinstance(item, TextMessage) and (topic := topic_of(item))}


def _settled(bookmark: Bookmark, items: Sequence[Item]) -> Bookmark:
    if not (bookmark.pending or bookmark.decisions or bookmark.children):
        return bookmark
    unanswered = {call.call_id for call in unanswered_calls(items)}
    waiting = {call.call_id for call in open_calls(items, bookmark)}
    asked = dict.fromkeys((*bookmark.pending, *bookmark.decisions))
    return replace(
        bookmark,
        pending=tuple(call_id for call_id in bookmark.pending if call_id in waiting),
        decisions={call_id: decision for call_id, decision in bookmark.decisions.items() if call_id in waiting},
        settled=(*bookmark.settled, *(call_id for call_id in asked if call_id not in waiting))[-_MAX_SETTLED:],
        children={call_id: child for call_id, child in bookmark.children.items() if call_id in unanswered},
    )


def new_conversation_id() -> str:
    return str(uuid.uuid4())
