"""A model that replays what a real one once answered."""

import fcntl
import os
import re
import threading
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

from fabrica.core import threads
from fabrica.core.errors import ConfigurationError, ModelError
from fabrica.core.ports import Model, ModelEvent, ModelRequest, ModelResponse, TextDelta
from fabrica.models.providers import load_model
from fabrica.models.rates import RATES
from fabrica.system.files import opened_folder
from fabrica.testing.recording import Recording


class RecordedModel(Model):
    """Records a model's answers in a file, and replays them offline.

    The file has the `format` `fabrica-recording` and the `version` 1. Each request lists only what is new since the one
    that it continues, and an image or a PDF stands as its digest. Several models and processes may record into one
    file.

        agent = Agent(model=RecordedModel("tests/refund.json", model=CodexModel()))  # records what the file lacks
        agent = Agent(model=RecordedModel("tests/refund.json"))  # replays, with no login and no network

    The same request always gets the same answer. Tools still run. The file holds no credential, but it does hold
    your prompts and your tools' results. Failures are not recorded.

    Args:
        path: A JSON file. Delete it to record afresh.
        model: A model, or a name for the configured provider, that answers the requests which the file lacks.
            Without it, such a request fails with `not_recorded`, and the message shows how it differs.
    """

    can_search = True
    rates = RATES

    def __init__(self, path: str | os.PathLike[str], model: Model | str | None = None) -> None:
        self.name = model.name if isinstance(model, Model) else model or "recorded"
        self._path = Path(path)
        self._model = model
        self._recording: Recording | None = None
        self._lock = threading.Lock()

    def prepare(self) -> None:
        """Read the file. The other model is loaded only if there is none yet."""
        with self._lock:
            if self._recording is not None:
                return
            recording = Recording.read(self._path)
            if not recording.exchanges and self._model is not None:
                model = self._model = load_model(self._model)
                recording = replace(recording, model=model.name, context_window=model.context_window)
            self.name = recording.model
            self.context_window = recording.context_window
            self._recording = recording

    async def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        """Replay the answer to `request` a word at a time, or record it."""
        self.prepare()
        assert self._recording
        if response := self._recording.find(request):
            for word in re.findall(r"\S+\s*|\s+", response.text):
                yield TextDelta(word)
            yield self.priced(response) if response.usage.credits is None else response
            return
        if self._model is None:
            raise ModelError(
                f"{self._path} has no answer to this request. To record one, give RecordedModel a `model` (with "
                f"pytest-fabrica: --fabrica-record).\n{self._recording.difference(request)}",
                code="not_recorded",
            )
        model = self._model = load_model(self._model)
        if request.web_search and not model.can_search:
            raise ConfigurationError(f"The provider of {model.name} has no web search.", code="web_search_unavailable")
        async with aclosing(model.stream(request)) as events:
            async for event in events:
                if isinstance(event, ModelResponse):
                    event = await threads.in_thread(self._keep, request, event)
                yield event

    def _keep(self, request: ModelRequest, response: ModelResponse) -> ModelResponse:
        """If two runs asked the same at once, both go on from the one answer that a replay will give."""
        assert self._recording
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Others may record in the same file. The lock is on its folder, so no lock file is left among the user's tests.
        with opened_folder(self._path.parent) as folder:
            fcntl.flock(folder, fcntl.LOCK_EX)
            self._recording = replace(self._recording, exchanges=Recording.read(self._path).exchanges)
            if earlier := self._recording.find(request):
                return earlier
            self._recording.add(request, response)
            self._recording.write(self._path)
        return response
