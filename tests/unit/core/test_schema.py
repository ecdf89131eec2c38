import datetime
import enum
import json
import random
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from fabrica import Agent, InputError
from fabrica.core.schema import StrictSchema
from fabrica.testing import Reply


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: dict[str, int]


class Tree(BaseModel):
    title: str = Field(min_length=1, pattern="^[a-z]+$")
    default: Colour = Field(Colour.RED, description="A reference with siblings")
    children: list["Tree"] = []
    pet: Annotated[Cat | Dog, Field(discriminator="kind")] | None = None
    extra: Any = None
    at: tuple[int, datetime.date] | None = None
    tags: set[str] = set()


@dataclass
class Point:
    x: int
    y: float = 1.5
    notes: list[str] = field(default_factory=list)


EMPTY = dict.fromkeys(["default", "children", "pet", "extra", "at", "tags"])
DOG = {"kind": "dog", "lives": [{"key": "left", "value": 1}]}
LEAF = {**EMPTY, "title": "b", "pet": {"kind": "cat", "lives": None}}


@pytest.mark.parametrize(
    ("kind", "written", "expected"),
    [
        (Tree, {**EMPTY, "title": "a"}, Tree(title="a")),
        (
            Tree,
            {
                "title": "a",
                "default": "blue",
                "children": [LEAF],
                "pet": DOG,
                "extra": '{"k": [1]}',
                "at": [1, "2026-01-02"],
                "tags": ["t"],
            },
            Tree(
                title="a",
                default=Colour.BLUE,
                children=[Tree(title="b", pet=Cat(kind="cat"))],
                pet=Dog(kind="dog", lives={"left": 1}),
                extra={"k": [1]},
                at=(1, datetime.date(2026, 1, 2)),
                tags={"t"},
            ),
        ),
        (Point, {"x": 1, "y": None, "notes": None}, Point(1)),
        (list[Point], {"value": [{"x": 1, "y": 2, "notes": ["n"]}]}, [Point(1, 2.0, ["n"])]),
        (Cat | Dog, {"value": DOG}, Dog(kind="dog", lives={"left": 1})),
        (dict[str, Colour], {"value": [{"key": "sky", "value": "blue"}]}, {"sky": Colour.BLUE}),
        (int, {"value": 0}, 0),
        (
            {"properties": {"a": {"type": ["string", "null"]}, "b": {"enum": [1, "x"]}}},
            {"a": None, "b": None},
            {"a": None},
        ),
        (
            {
                "allOf": [{"$ref": "#/definitions/a"}, {"properties": {"b": {"const": 2}}}],
                "definitions": {"a": {"properties": {"a": {}}}},
            },
            {"a": "[1]", "b": 2},
            {"a": [1], "b": 2},
        ),
    ],
)
async def test_a_type_survives_the_strict_backend(backend, kind, written, expected):
    backend.script(Reply.json(written))
    result = await Agent(output_type=kind).run("go")
    assert backend.refusals == []
    jsonschema.validate(written, backend.requests[0].json["text"]["format"]["schema"])
    assert result.output == expected


def random_case(rng, depth):
    """A schema, a value of it, and how a model would write that value."""
    kind = rng.choice(["integer", "string", "any"] + ["array", "map", "object", "nullable"] * (depth > 0))
    if kind == "any":
        value = rng.choice([None, "7", [1], {"a": {}}])
        return {}, value, json.dumps(value)
    if kind in ("integer", "string"):
        value = rng.randrange(9) if kind == "integer" else rng.choice(["", "null", "[1]"])
        return {"type": kind}, value, value
    schema, value, written = random_case(rng, depth - 1)
    if kind == "array":
        return {"type": "array", "items": schema}, [value], [written]
    if kind == "map":
        return (
            {"type": "object", "additionalProperties": schema or True},
            {"k": value},
            [{"key": "k", "value": written}],
        )
    if kind == "nullable":
        return {"anyOf": [{"type": "null"}, schema]}, value, written
    properties = {"type": schema, "omitted": {"type": "integer"}}
    return (
        {"type": "object", "properties": properties, "required": ["type"]},
        {"type": value},
        {"type": written, "omitted": None},
    )


def test_random_schemas_round_trip():
    rng = random.Random(7)
    for _ in range(300):
        schema, value, written = random_case(rng, 4)
        strict = StrictSchema(schema)
        written = written if "properties" in schema else {"value": written}
        assert jsonschema.Draft202012Validator(strict.schema).is_valid(written)
        assert strict.restore(written) == value


@pytest.mark.parametrize(
    "schema",
    [{"$ref": "http://127.0.0.1:1/s.json"}, {"$ref": "#/nowhere"}, {"$ref": "#"}, {"type": "thing"}, random.Random],
)
def test_an_unusable_schema_is_refused_at_construction(schema):
    with pytest.raises(InputError, match="chema"):
        Agent(output_type=schema)


def test_descriptions_and_allowed_keys_reach_the_model():
    class Scores(BaseModel):
        by_level: dict[Literal["low", "high"], int]
        tree: Tree

    sent = json.dumps(StrictSchema(Scores.model_json_schema()).schema)
    assert "A reference with siblings" in sent and '"enum": ["low", "high"]' in sent
