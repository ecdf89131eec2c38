"""What the server remembers on one socket, and so what a request need not send again. No I/O."""

from dataclasses import dataclass, replace

from fabrica.models.dialects.base import Body


@dataclass(frozen=True)
class Chain:
    """The server's latest response on a connection."""

    response_id: str | None
    body: Body  # the request that it answered, with the response's own items added

    def shortened(self, body: Body) -> Body:
        """`body` with only its new items, if it extends this response and differs in nothing else. Otherwise whole."""
        known = len(self.body.items)
        if not self.response_id or body.fields != self.body.fields or body.items[:known] != self.body.items:
            return body
        return replace(body, fields={**body.fields, "previous_response_id": self.response_id}, items=body.items[known:])
