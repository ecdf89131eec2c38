"""The models that the installed Codex offers, and a policy drafted from them."""

import json
from dataclasses import dataclass

from fabrica.core.errors import ConfigurationError
from fabrica.router.policy import MAX_ROUTES
from fabrica.system.app_server import AppServer

_TIERS = {"routine": ("low", "medium", "high"), "conditional": ("xhigh", "max")}
_MAX_PAGES = 20


@dataclass(frozen=True)
class CatalogModel:
    name: str
    description: str
    efforts: tuple[str, ...]
    hidden: bool
    legacy: bool


def read_catalog(codex: AppServer) -> list[CatalogModel]:
    """In Codex's order, which puts the model that it recommends most first."""
    models, cursor = [], None
    try:
        for _ in range(_MAX_PAGES):
            page = codex.call("model/list", {"includeHidden": True, "cursor": cursor})
            for entry in page["data"]:
                description = " ".join((entry.get("description") or "").split())
                efforts = tuple(each["reasoningEffort"] for each in entry["supportedReasoningEfforts"])
                legacy = bool(entry.get("upgrade")) or description.lower().startswith("legacy")
                models.append(CatalogModel(entry["model"], description, efforts, bool(entry.get("hidden")), legacy))
            if not (cursor := page.get("nextCursor")):
                break
    except (LookupError, TypeError, AttributeError):
        raise ConfigurationError(
            "Codex listed its models in a form that Fabrica does not know.", code="codex_failed"
        ) from None
    return models


def draft_policy(catalog: list[CatalogModel]) -> str:
    current = [each for each in catalog if not (each.hidden or each.legacy) and {*each.efforts} & {*_TIERS["routine"]}]
    if not current:
        raise ConfigurationError("Codex lists no current model. Update it, or write the policy by hand.")
    models = current[: MAX_ROUTES // sum(map(len, _TIERS.values()))][::-1]
    lines = [
        "# A draft from Codex's catalogue, which does not rank models by cost or capability.",
        "# Delete the routes that you do not want, and order each list from least to most capable.",
        "version = 1",
    ]
    for tier, efforts in _TIERS.items():
        lines += ["", f"{tier} = ["]
        for model in models:
            if offered := [effort for effort in efforts if effort in model.efforts]:
                lines.append(f"    # {''.join(filter(str.isprintable, model.description))}".rstrip())
                lines += [f'    {{ model = {json.dumps(model.name)}, effort = "{effort}" }},' for effort in offered]
        lines.append("]")
    return "\n".join(lines) + "\n"
