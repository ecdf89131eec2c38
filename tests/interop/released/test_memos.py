"""A framework's conversation that was saved with a release goes on, with the reasoning that its memos hold."""

import json

import pydantic_ai
import pytest
import strands
from langchain.agents import create_agent
from langchain_core.messages import messages_from_dict

from fabrica.integrations.langchain import FabricaChatModel
from fabrica.integrations.pydantic_ai import FabricaModel
from fabrica.integrations.strands import FabricaStrandsModel
from tests.released import surface
from tests.released.samples import RELEASES, assert_holds, python_names

MODEL = "gpt-5.6-sol"


def with_langchain(saved):
    create_agent(FabricaChatModel(MODEL)).invoke({"messages": [*messages_from_dict(saved), ("user", "Thanks.")]})


def with_pydantic_ai(saved):
    history = pydantic_ai.ModelMessagesTypeAdapter.validate_json(json.dumps(saved))
    pydantic_ai.Agent(FabricaModel(MODEL)).run_sync("Thanks.", message_history=history)


def with_strands(saved):
    strands.Agent(FabricaStrandsModel(MODEL), saved, callback_handler=None)("Thanks.")


TALKS = {"langchain": with_langchain, "pydantic_ai": with_pydantic_ai, "strands": with_strands}


@pytest.mark.parametrize("framework", TALKS)
@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_the_next_request_is_the_one_that_the_release_would_send(release, framework, backend, monkeypatch):
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    backend.script("You are welcome.")
    TALKS[framework](release.stored(f"memos/{framework}.json"))
    sent = backend.requests[0].items
    assert_holds(sent, release.stored(f"memos/{framework}-next-input.json"))
    assert [item["type"] for item in sent].count("reasoning") == 2


@pytest.mark.parametrize("framework", [*TALKS, "openai"])
def test_the_adapters_keep_their_names(framework):
    module = f"fabrica.integrations.{framework}"
    assert surface.python_losses(module, python_names(module)) == []
