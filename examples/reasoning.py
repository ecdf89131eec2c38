"""Graph mode shows each step of a plan, and can give the routine steps to a cheaper model."""

import asyncio

from fabrica import Agent, ReasoningEvent, ResponseEvent, TaskFailedEvent, ToolEvent

MINUTES = {"depot": {"mill": 25, "port": 70}, "mill": {"farm": 15, "port": 50}, "farm": {"port": 20}}


def roads_from(place: str) -> dict[str, int]:
    """The places one road away, with the minutes to each."""
    return MINUTES.get(place, {})


async def main() -> None:
    agent = Agent("Explore the map before you answer.", tools=[roads_from], state_models={"tool_call": "gpt-6-luna"})
    async for event in agent.run_stream("What is the quickest way from the depot to the port?"):
        match event:
            case ReasoningEvent():
                print(f"{event.step}. {event.focus}: {event.reasoning}")
            case ToolEvent(phase="start"):
                print(f"{event.step}. {event.tool_name}({event.arguments})")
            case ResponseEvent():
                print(event.response)
            case TaskFailedEvent():
                raise SystemExit(event.message)


asyncio.run(main())
