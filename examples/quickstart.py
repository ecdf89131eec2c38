"""One tool, and the answer printed as it streams."""

import asyncio

from fabrica import Agent


def days_in_stock(units: int, sold_per_day: float) -> float:
    """How many days the stock will last."""
    return round(units / sold_per_day, 1)


async def main() -> None:
    agent = Agent("Use the tool for arithmetic. Answer in one sentence.", tools=[days_in_stock])
    async for event in agent.run_stream("We have 1,240 bolts and sell 37 a day. When do we run out?"):
        if event.event_type == "text_delta":
            print(event.text, end="", flush=True)
        elif event.event_type == "tool" and event.result:
            print(f"[{event.tool_name} {'ok' if event.result.ok else event.result.error}]")
        elif event.event_type == "retry":
            print("\n[starting again]")
        elif event.event_type == "task_failed":
            raise SystemExit(event.message)
    print()


asyncio.run(main())
