"""The line below the prompt."""

import sys

from fabrica.app.conversation import Conversation
from fabrica.app.wording import credits_text
from fabrica.cli.terminal.screen import size
from fabrica.core.text import printable
from fabrica.core.usage import Quota


def status_line(conversation: Conversation) -> str:
    """The mode, the model, the context, the subscription's windows and the cost. What does not fit is left out."""
    model = conversation.model
    effort = conversation.settings.reasoning_effort or model.reasoning_effort
    total = conversation.bill.usage.total
    parts = [f"{conversation.mode} mode"] if conversation.spec.has_modes else []
    parts.append(f"{model.name} {effort}" if effort else model.name)
    if conversation.context_tokens:
        parts.append(f"context {conversation.context_tokens / model.context_window:.0%} full")
    parts += [f"{each.label} {each.used_percent:.0f}% used" for each in (conversation.quota or Quota()).windows]
    if total.total_tokens:
        parts.append(f"{total.total_tokens:,} tokens" if total.credits is None else credits_text(total.credits))
    while len(parts) > 1 and len(" · ".join(parts)) >= size(sys.stdout).columns:
        parts.pop()
    return printable(" · ".join(parts))
