"""Read a picture into typed data. Usage: vision.py IMAGE (a file or a URL)"""

import sys
from dataclasses import dataclass

from fabrica import Agent, ImageMessage


@dataclass
class Reading:
    caption: str
    visible_text: list[str]
    shows_an_error: bool


if len(sys.argv) != 2:
    raise SystemExit(__doc__)
result = Agent(output_type=Reading).run_sync(ImageMessage(sys.argv[1], text="What does this show?"))
if not result.succeeded:
    raise SystemExit(result.error)
print(result.output)
