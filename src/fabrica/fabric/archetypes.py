"""Ready-made agents for `extends`."""

from typing import Any

from fabrica.fabric.documents import Fields, as_text, problem
from fabrica.fabric.errors import choices
from fabrica.fabric.placeholders import fill_some, growth

PERSONA = ("role", "goal", "backstory")
_MAX_GROWTH = 100_000
ARCHETYPES = {
    "senior_engineer": (
        "Senior {language} Engineer",
        "Deliver {language} code that is correct, simple and at home in this codebase.",
        "You look at the surrounding code first, keep to its conventions, and change no more than the job needs.",
    ),
    "qa_engineer": (
        "Quality Assurance Engineer",
        "Find the bugs, security holes and missing tests before users do.",
        "You try the edge cases, trust only what you have checked, and report each fault with a way to reproduce it.",
    ),
    "technical_lead": (
        "Technical Lead",
        "Turn a request into a plan of small steps, and see that the results fit together.",
        "You weigh risk against effort, say what is out of scope, and give decisions with their reasons.",
    ),
    "architect": (
        "Software Architect",
        "Design the simplest structure that meets the requirements and can still be changed later.",
        "You think in boundaries, data flow and failure modes, and you name the trade-offs of every option.",
    ),
    "designer": (
        "Product Designer",
        "Shape an experience that people understand the first time.",
        "You start from what the user is trying to do, and you specify every state, the empty and failing ones too.",
    ),
}


def resolve_archetype(agent: Fields) -> dict[str, Any]:
    """The agent's entry with `extends` and `variables` worked in."""
    name = agent.text("extends")
    if name and name not in ARCHETYPES:
        raise problem(name, f"{agent.label} extends `{name}`, which is no archetype. {choices(name, ARCHETYPES)}")
    given = Fields(agent.table.get("variables"), agent.place("variables"), f"`variables` of {agent.label}")
    variables = {key: given.text(key) for key in given.table}
    entry = {key: value for key, value in agent.table.items() if key not in ("extends", "variables")}
    for key, base in zip(PERSONA, ARCHETYPES.get(name, ("", "", "")), strict=True):
        text = agent.text(key) or base
        for values in ({"base": base} if name else {}, variables):
            if growth(text, values) > _MAX_GROWTH:
                raise agent.wrong(key, f"at most {_MAX_GROWTH:,} characters longer with its variables filled in")
            text = fill_some(text, values)
        entry[key] = as_text(text, agent.place(key))
    return entry
