"""One adapter per client. Each takes a base URL and returns `async run() -> (text, deltas seen)`.

Imports are inside the adapters, so that a cold start pays for its own client only.
"""

import json
import os

MODEL, KEY, PROMPT, MAX_STEPS = "gpt-6.2-sol", "not-a-key", "Add things.", 2000
READS_SOURCE = "READS_SOURCE" in os.environ
USER = {"role": "user", "content": PROMPT}
HEADERS = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
TOOLS = [
    {
        "type": "function",
        "name": "add",
        "description": "Add two integers.",
        "strict": True,
        "parameters": {
            "type": "object",
            "required": ["a", "b"],
            "additionalProperties": False,
            "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
        },
    }
]
REQUEST = {"model": MODEL, "tools": TOOLS, "store": False, "stream": True}


async def add(a: int, b: int) -> str:
    """Add two integers."""
    if not READS_SOURCE:
        return str(a + b)
    with open(f"{a}.py") as source:
        return source.read()


def tool_output(call_id, value):
    return {"type": "function_call_output", "call_id": call_id, "output": str(value)}


def fabrica(url):
    from fabrica.models import ResponsesModel

    return fabrica_on(ResponsesModel(MODEL, base_url=url, api_key=KEY))


def fabrica_socket(url):
    from fabrica.models import ResponsesModel

    return fabrica_on(ResponsesModel(MODEL, base_url=url, api_key=KEY, transport="websocket"))


def fabrica_codex(_url):
    """On the subscription's route, which the environment points at the server."""
    return fabrica_on(MODEL)


def fabrica_on(model):
    from fabrica import Agent

    agent = Agent(model=model, tools=[add], max_steps=MAX_STEPS)

    async def run():
        seen = 0
        async for event in agent.run_stream(PROMPT):
            seen += event.event_type == "text_delta"
        return event.response, seen

    return run


# ---- peers


def pydantic_ai(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.usage import UsageLimits

    model = OpenAIResponsesModel(MODEL, provider=OpenAIProvider(base_url=url, api_key=KEY))
    agent = Agent(model, tools=[add], model_settings={"openai_store": False})

    async def run():
        seen = 0

        async def handler(_context, events):
            nonlocal seen
            async for event in events:
                if event.event_kind == "part_delta":
                    seen += event.delta.part_delta_kind == "text"
                elif event.event_kind == "part_start" and event.part.part_kind == "text":
                    seen += bool(event.part.content)

        limits = UsageLimits(request_limit=MAX_STEPS)
        result = await agent.run(PROMPT, event_stream_handler=handler, usage_limits=limits)
        return result.output, seen

    return run


def openai_agents(url):
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)
    agent = agents.Agent(
        name="bench",
        tools=[agents.function_tool(add)],
        model_settings=agents.ModelSettings(store=False),
        model=agents.OpenAIResponsesModel(MODEL, AsyncOpenAI(base_url=url, api_key=KEY)),
    )

    async def run():
        result, seen = agents.Runner.run_streamed(agent, PROMPT, max_turns=MAX_STEPS), 0
        async for event in result.stream_events():
            seen += event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
        return result.final_output, seen

    return run


def langchain(url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model=MODEL, base_url=url, api_key=KEY, use_responses_api=True, store=False)
    agent = create_agent(model, tools=[add])

    async def run():
        parts, config = [], {"recursion_limit": 2 * MAX_STEPS}
        async for message, _ in agent.astream({"messages": [USER]}, config, stream_mode="messages"):
            if message.type == "AIMessageChunk":
                parts += [block["text"] for block in message.content if block.get("text")]
        return "".join(parts), len(parts)

    return run


def strands(url):
    import sys

    from openai import AsyncOpenAI
    from strands import Agent, tool
    from strands.agent.conversation_manager import NullConversationManager
    from strands.models.openai_responses import OpenAIResponsesModel

    sys.setrecursionlimit(20_000)  # its event loop recurses once per step
    # Best case: a shared client (by default it builds one per request). Null manager: full history.
    model = OpenAIResponsesModel(client=AsyncOpenAI(base_url=url, api_key=KEY), model_id=MODEL)
    tools = [tool(add)]

    async def run():
        agent = Agent(model=model, tools=tools, callback_handler=None, conversation_manager=NullConversationManager())
        parts = [event["data"] async for event in agent.stream_async(PROMPT) if event.get("data")]
        return "".join(parts), len(parts)

    return run


# ---- the floor: a hand loop on the HTTP client that Fabrica uses


async def parse_sse(chunks):
    buffer = b""
    async for chunk in chunks:
        *events, buffer = (buffer + chunk).split(b"\n\n")
        for event in events:
            yield json.loads(event.partition(b"data: ")[2].decode())


def hand_loop(post):
    """`post(body)` yields the decoded events of one response. The history is re-encoded every turn."""

    async def run():
        history, parts = [USER], []
        while True:
            calls = []
            async for event in post(json.dumps({**REQUEST, "input": history}).encode()):
                if event["type"] == "response.output_text.delta":
                    parts.append(event["delta"])
                elif event["type"] == "response.output_item.done" and event["item"]["type"] == "function_call":
                    calls.append(event["item"])
            if not calls:
                return "".join(parts), len(parts)
            for call in calls:
                history += [call, tool_output(call["call_id"], await add(**json.loads(call["arguments"])))]

    return run


def aiohttp(url):
    import aiohttp

    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1000), headers=HEADERS)

    async def post(body):
        async with session.post(f"{url}/responses", data=body) as response:
            async for event in parse_sse(response.content.iter_any()):
                yield event

    return hand_loop(post)
