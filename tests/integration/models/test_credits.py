"""Estimates in credits: the table of rates, the user's own, and sums that stay honest."""

import itertools
import re

import pytest

from fabrica import Agent, Rate, Usage
from fabrica.core.codec import decode_usage, encode_usage
from fabrica.core.errors import ConfigurationError
from fabrica.core.ports import ModelWrapper
from fabrica.models import CodexModel
from fabrica.models.rates import RATES
from fabrica.system.settings import load_settings, user_file
from fabrica.testing import Fault, Reply, ScriptedModel
from tests.support import ROOT, code_blocks

SPENT = Usage(input_tokens=100_000, output_tokens=2_000, cached_tokens=80_000)


def configure(text):
    user_file().parent.mkdir(parents=True, exist_ok=True)
    user_file().write_text(text)


@pytest.mark.parametrize(
    ("model", "credits"),
    [("gpt-6.2-sol", 1.7), ("gpt-6.2-sol-2026-11-01", 1.7), ("gpt-6-luna", 0.095), ("gpt-6.2-sol-mini", None)],
)
def test_a_request_is_priced_by_its_model(backend, model, credits):
    backend.account.models = [model]
    backend.script(Reply("Hello", usage=SPENT))
    assert Agent(model=CodexModel(model)).run_sync("Hi").usage.credits == credits


def test_the_users_rates_add_to_the_table_and_override_it(backend):
    configure(
        '[rates]\n"GPT-6.2-sol" = { input = 10, cached = 0, output = 100 }\nown = { input = 1, cached = 1, output = 1 }'
    )
    backend.script(Reply("Hello", usage=SPENT))
    model = CodexModel("gpt-6.2-sol")
    assert Agent(model=model).run_sync("Hi").usage.credits == 0.4
    assert model.find_rate("own") == Rate(1, 1, 1)
    assert model.find_rate("gpt-6-luna") == Rate(2.5, 0.25, 12.5)


@pytest.mark.parametrize(
    "text",
    [
        "rates = 3",
        "[rates.gpt-6.2-sol]\ninput = 1\ncached = 1\noutput = 1",
        "rates.own = { input = 1, output = 1 }",
        "rates.own = { input = -1, cached = 1, output = 1 }",
        "rates.own = { input = nan, cached = 1, output = 1 }",
    ],
)
def test_a_bad_rate_is_refused_with_an_example(text):
    configure(text)
    with pytest.raises(ConfigurationError, match="each name in quotes"):
        load_settings()


def test_the_reference_shows_the_table_and_its_example_loads():
    page = "docs/reference/credits.md"
    rows = re.findall(r"\| `(.+)` \| (\S+) \| (\S+) \| (\S+) \|", (ROOT / page).read_text())
    assert {name: Rate(*map(float, figures)) for name, *figures in rows} == RATES
    configure(code_blocks(page, "toml")[0])
    assert load_settings().rates == {"my-model": Rate(200, 10, 1000)}


def test_the_list_of_models_follows_the_users_rates(backend, cli):
    configure('rates."gpt-6-luna" = { input = 100, cached = 1, output = 1 }')
    assert re.search(r"gpt-6-luna +cost ~2 ", cli("models").stdout)


def test_a_session_adds_up_its_credits(backend, cli):
    backend.script(then=Reply("Hello", usage=SPENT))
    for _ in range(2):
        cli("run", "--session", "kept", "Hi")
    assert "204,000 tokens, 2 requests, about 3.40 credits" in cli("sessions", "show", "kept").stdout
    assert re.search(r"204,000 +3.40 ", cli("sessions", "list").stdout)


def test_an_answer_that_was_cut_off_is_priced_too(backend):
    backend.script(Fault.incomplete("Hel", output_tokens=1000))
    assert Agent(model=CodexModel("gpt-6.2-sol")).run_sync("Hi").usage.credits == 0.2505


def test_a_sum_has_a_figure_only_if_every_token_has_one():
    priced = [Usage(10, 1, requests=1, credits=credits) for credits in (0.1, 0.2, 0.3)]
    for order in itertools.permutations([*priced, Usage(), Usage(requests=1)]):
        assert sum(order, Usage()).credits == 0.6
    for order in itertools.permutations([*priced, Usage(), Usage(5, 5, requests=1)]):
        assert sum(order, Usage()).credits is None


@pytest.mark.parametrize("credits", [None, 0.0, 1.25])
def test_credits_are_stored(credits):
    assert decode_usage(encode_usage(Usage(1, 2, credits=credits))).credits == credits


def test_a_scripted_model_can_be_given_a_rate_which_a_wrapper_passes_on():
    class Wrapper(ModelWrapper):
        def stream(self, request):
            return self.wrapped.stream(request)

    model = Wrapper(ScriptedModel(Reply("Hello", usage=SPENT), rate=Rate(10, 0, 100)))
    assert model.find_rate() == Rate(10, 0, 100)
    assert Agent(model=model).run_sync("Hi").usage.credits == 0.4
    assert ScriptedModel().find_rate() is None
