"""A commander delegates the diagnosis, and may roll back only with the operator's consent."""

from fabrica import Agent, ToolCallRequest

LOGS = {"checkout": ["14:02 deployed v81", "14:03 connection pool exhausted", "14:04 error rate 31%"]}


def read_logs(service: str) -> list[str]:
    """The latest log lines of a service."""
    return LOGS.get(service, [])


def roll_back(service: str) -> str:
    """Put a service's previous version back."""
    return f"{service} is back on v80"


def approve(call: ToolCallRequest) -> bool | str:
    if call.tool_name != "roll_back":
        return True
    return input(f"Allow roll_back({call.arguments!r})? [y/N] ").strip().lower() == "y" or "Suggest another remedy."


analyst = Agent("Find the cause of an incident in the logs.", name="analyst", tools=[read_logs])
commander = Agent(
    "Have the analyst find the cause, act on it, and write a three-line status update.",
    tools=[analyst.as_tool(), roll_back],
    approve=approve,
    max_tokens=50_000,
    timeout=300,
)
result = commander.run_sync("Customers cannot pay: the checkout service returns errors.")
if not result.succeeded:
    raise SystemExit(result.error)
print(result.output)
