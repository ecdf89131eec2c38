"""`{name}` in a manifest's text. `{{name}}` stands for the braces themselves; other braces, as in JSON, are text."""

import re
from collections.abc import Mapping

_PLACEHOLDER = re.compile(r"\{\{([^\W\d][\w-]*)\}\}|\{([^\W\d][\w-]*)\}")


def placeholders(template: str) -> list[str]:
    return [found[2] for found in _PLACEHOLDER.finditer(template) if found[2]]


def growth(template: str, values: Mapping[str, str]) -> int:
    """How many characters filling would add."""
    return sum(len(values.get(name, "")) for name in placeholders(template))


def fill(template: str, values: Mapping[str, str]) -> str:
    """In one pass, so that braces in a value stay text."""
    return _PLACEHOLDER.sub(lambda found: values[found[2]] if found[2] else f"{{{found[1]}}}", template)


def fill_some(template: str, values: Mapping[str, str]) -> str:
    """Fill what `values` has, and leave a template for the rest."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[2], found[0]), template)
