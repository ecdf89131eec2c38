"""The model decides what to compute, Python computes it, and the report comes back validated."""

from collections import Counter
from typing import Literal

from pydantic import BaseModel

from fabrica import Agent, ToolOutput

ORDERS = [
    {"region": "north", "product": "bolts", "euros": 420},
    {"region": "north", "product": "nuts", "euros": 130},
    {"region": "south", "product": "bolts", "euros": 95},
    {"region": "south", "product": "washers", "euros": 610},
]


class Grouping(BaseModel):
    by: Literal["region", "product"]


class Report(BaseModel):
    best_region: str
    best_product: str
    observations: list[str]


def revenue(payload: Grouping) -> ToolOutput:
    """Total revenue in euros for each region or each product."""
    totals = Counter()
    for order in ORDERS:
        totals[order[payload.by]] += order["euros"]
    return ToolOutput.json(totals)


agent = Agent(
    "You analyse sales. Take every figure from a tool.", tools=[revenue], output_type=Report, concurrent_tools=True
)
result = agent.run_sync("Where and with what do we earn the most?")
if not result.succeeded:
    raise SystemExit(result.error)
print(result.output.model_dump_json(indent=2))
print(f"{result.usage.total_tokens} tokens in {result.steps} steps")
