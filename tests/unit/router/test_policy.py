import copy
import pickle

import pytest

import fabrica.router
from fabrica.core.errors import ConfigurationError
from fabrica.router import (
    PolicyViolation,
    Route,
    RoutingPolicy,
    conditional_routes,
    load_policy,
    routine_routes,
    validate_child_effort,
)
from fabrica.router.catalog import CatalogModel, draft_policy
from tests.unit.router.samples import POLICY, ULTRA, write


def test_the_packaged_policy_has_seven_routes_in_order():
    assert [f"{route.model[8:]} {route.effort}" for route in routine_routes()] == [
        "terra medium",
        "sol low",
        "terra high",
        "sol medium",
        "sol high",
    ]
    assert conditional_routes() == (Route("gpt-5.6-sol", "xhigh"), Route("gpt-5.6-sol", "max"))
    assert (load_policy().max_children, load_policy().allow_nested) == (None, True)


@pytest.mark.parametrize(
    ("model", "effort", "reason"),
    [
        ("gpt-5.6-sol", "ultra", ULTRA),
        ("gpt-5.6-terra", "low", "not an allowed route"),  # each half is known, the pair is not
        ("gpt-5.6-sol", "High", "not an allowed route"),
        (None, "high", "explicit"),
        ("gpt-5.6-sol", None, "explicit"),
    ],
)
def test_a_denial_names_its_cause_and_every_route(model, effort, reason):
    policy = load_policy()
    denial = policy.denial(model, effort)
    assert reason in denial
    assert all(str(route) in denial and policy.denial(route.model, route.effort) is None for route in policy.routes)


def test_validate_child_effort():
    assert validate_child_effort("high") == "high"
    with pytest.raises(PolicyViolation, match=f"^{ULTRA}$"):
        validate_child_effort("ultra")
    with pytest.raises(ValueError, match="'minimal' is not in the policy"):
        validate_child_effort("minimal")


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff# политика\n\n{POLICY}".replace("\n", "\r\n").encode(),
        POLICY.encode("utf-16"),
        POLICY.replace('"high" }', '"high",\n}').encode(),
        b'[[routine]]\nmodel = "gpt-5.6-sol"\neffort = "high"\n[[routine]]\nmodel = "gpt-6-luna"\neffort = "low"',
    ],
)
def test_a_policy_reads_the_same_however_it_was_saved(tmp_path, content):
    expected = RoutingPolicy((Route("gpt-5.6-sol", "high"), Route("gpt-6-luna", "low")))
    assert load_policy(write(tmp_path / "p.toml", content)) == expected


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "at least one route"),
        ("routine = [", "not valid TOML"),
        ("routine = " + "[" * 5000, "not valid TOML"),
        ("routine = 3", "must be a list"),
        ('routine = ["gpt-5.6-sol/high"]', "route 1 of `routine`"),
        ('[[routine]]\nmodel = "m"\neffort = "low"\nmax_children = 2', "Move it to the top"),
        (POLICY.replace("high", "ultra"), ULTRA),
        (POLICY.replace("high", "High"), "lower case"),
        (POLICY.replace('"high"', "3"), "`effort` must be a name"),
        (POLICY + POLICY.replace("routine", "conditional"), "listed twice"),
        (POLICY + "max_child = 2", "unknown key 'max_child'"),
        (POLICY + "max_children = true", "whole number"),
        (POLICY + "max_children = -1", "whole number"),
        (POLICY + 'allow_nested = "false"', "true or false"),
        (POLICY + "version = 2", "upgrade"),
        ("".join(f'[[routine]]\nmodel = "m{number}"\neffort = "low"\n' for number in range(201)), "at most 200"),
        ("#" * (4 * 2**20 + 1), "over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_policy_is_refused_with_its_file_and_cause(tmp_path, text, complaint):
    with pytest.raises(ConfigurationError, match=complaint) as caught:
        load_policy(write(tmp_path / "p.toml", text))
    assert caught.value.code == "invalid_policy" and "p.toml" in str(caught.value)


def test_values_are_frozen_and_compare_by_field():
    policy = load_policy()
    assert policy == copy.deepcopy(policy) == pickle.loads(pickle.dumps(policy))
    assert repr(Route("m", effort="low")) == "Route(model='m', effort='low')"
    with pytest.raises(AttributeError):
        policy.max_children = 1
    for positional, named in [(["m"], {}), (["m", "low", "x"], {}), (["m", "low"], {"model": "n"})]:
        with pytest.raises(TypeError):
            Route(*positional, **named)


def test_a_draft_holds_current_models_and_never_ultra(tmp_path):
    catalog = [
        CatalogModel("best", "The best.", ("low", "max", "ultra"), hidden=False, legacy=False),
        CatalogModel("cheap", "", ("medium",), hidden=False, legacy=False),
        CatalogModel("old", "Legacy.", ("low",), hidden=False, legacy=True),
        CatalogModel("secret", "", ("low",), hidden=True, legacy=False),
    ]
    drafted = load_policy(write(tmp_path / "p.toml", draft_policy(catalog)))
    assert drafted == RoutingPolicy((Route("cheap", "medium"), Route("best", "low")), (Route("best", "max"),))
    with pytest.raises(ConfigurationError, match="no current model"):
        draft_policy(catalog[2:])


def test_every_export_loads():
    assert dir(fabrica.router) == sorted(fabrica.router.__all__)
    assert all(getattr(fabrica.router, name).__name__ == name for name in fabrica.router.__all__)


def test_a_policy_built_in_python_takes_only_routes():
    with pytest.raises(ConfigurationError, match=r"Route\(model, effort\)"):
        RoutingPolicy((("gpt-5.6-sol", "high"),))
