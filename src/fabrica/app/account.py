"""What the user is shown of their account: its models, its plan and its quota."""

from fabrica.core.ports import Model
from fabrica.core.usage import Quota
from fabrica.models.catalog import ModelInfo
from fabrica.models.failures import reset_time
from fabrica.models.remote import RemoteModel

_BAR_WIDTH = 16  # so that a line fits in 80 columns


async def listed_models(model: Model) -> list[ModelInfo]:
    model.prepare()
    if isinstance(model, RemoteModel):
        return await model.account.models()
    return [ModelInfo(model.name, model.context_window)]


def model_row(info: ModelInfo, selected: str) -> list[str]:
    mark = "*" if info.name == selected else " "
    cost = f"cost ~{info.relative_cost:g}" if info.relative_cost else ""
    window = f"{info.context_window:,} tokens" if info.context_window else ""
    efforts = " ".join(f"[{effort}]" if effort == info.default_effort else effort for effort in info.efforts)
    return [f"{mark} {info.name}", cost, window, efforts]


def plan_notice(model: Model) -> str | None:
    """What the provider's terms have an app say while it uses the account."""
    model.prepare()
    return model.account.plan_notice() if isinstance(model, RemoteModel) else None


def bar(share: float) -> str:
    filled = min(_BAR_WIDTH, round(share * _BAR_WIDTH))
    return "█" * filled + "░" * (_BAR_WIDTH - filled)


def quota_text(quota: Quota) -> str:
    lines = [f"Plan: {quota.plan or 'unknown'}" + (f"    Credits: {quota.credits}" if quota.credits else "")]
    width = max((len(window.label) for window in quota.windows), default=0)
    for window in quota.windows:
        used = f"{bar(window.used_percent / 100)} {window.used_percent:3.0f}% used"
        lines.append(f"{window.label:<{width}} {used}, resets {reset_time(window.resets_at)}")
    if not quota.windows:
        lines.append("The backend reports no usage windows for this account.")
    return "\n".join(lines)
