import base64
import re

import pytest
from pydantic import BaseModel

from fabrica import Reasoning, ToolCallRequest
from fabrica.integrations.openai import async_client, client
from fabrica.models import ChatModel, Model, ModelResponse
from fabrica.testing import Fault, Reply, ScriptedModel
from tests.support import ROOT, wait_until
from tests.support import frameworks as given

openai = pytest.importorskip("openai", minversion="3")
pytestmark = pytest.mark.usefixtures("quick_retries")
HELLO = [{"role": "user", "content": "Hello"}]
FUNCTION = {"name": "add", "description": "Add.", "parameters": given.ADD_SCHEMA}


def strict(sdk):
    """The SDK then validates each reply against its own types."""
    sdk._strict_response_validation = True
    return sdk


@pytest.mark.parametrize("stream", [False, True])
def test_a_responses_tool_loop_keeps_reasoning_and_the_cache(backend, stream):
    backend.script(*given.ADDING)
    sdk, items = strict(client()), list(HELLO)

    def ask():
        request = {"model": "default", "instructions": given.INSTRUCTIONS, "input": items}
        request["tools"] = [{"type": "function", "strict": False, **FUNCTION}]
        if not stream:
            return sdk.responses.create(**request)
        with sdk.responses.stream(**request) as events:
            return events.get_final_response()

    first = ask()
    items += [*first.output, {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "12 m"}]
    second = ask()
    usage = second.usage
    assert (second.output_text, usage.total_tokens, usage.input_tokens_details.cached_tokens) == ("It is 12.", 120, 60)
    given.assert_added(backend)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_chat_tool_loop_keeps_reasoning_and_the_cache(backend, stream):
    backend.script(*given.ADDING)
    sdk, messages = strict(async_client()), [{"role": "system", "content": given.INSTRUCTIONS}, *HELLO]

    async def ask():
        request = {"model": "default", "messages": messages, "tools": [{"type": "function", "function": FUNCTION}]}
        if not stream:
            return await sdk.chat.completions.create(**request)
        request["tools"][0]["function"] = {**FUNCTION, "strict": True}
        async with sdk.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
            return await events.get_final_completion()

    choice = (await ask()).choices[0]
    messages += [choice.message, {"role": "tool", "tool_call_id": choice.message.tool_calls[0].id, "content": "12 m"}]
    second = await ask()
    assert (choice.finish_reason, second.choices[0].message.content) == ("tool_calls", "It is 12.")
    assert second.usage.completion_tokens_details.reasoning_tokens == 5
    given.assert_added(backend)


def test_text_arrives_in_pieces_and_closing_the_stream_ends_the_request(backend):
    backend.script("One two", "One two", Fault.silence("Half"))
    sdk = client()
    chunks = sdk.chat.completions.create(model="default", messages=HELLO, stream=True)
    assert [text for chunk in chunks if (text := chunk.choices[0].delta.content)] == ["One ", "two"]
    events = sdk.responses.create(model="default", input="Hello", stream=True)
    assert [event.delta for event in events if event.type == "response.output_text.delta"] == ["One ", "two"]
    with sdk.responses.create(model="default", input="Hello", stream=True) as events:
        next(events)
        assert backend.open_connections == 1
    wait_until(lambda: backend.open_connections == 0)


class Fruit(BaseModel):
    name: str
    sweet: bool


PLUM = Fruit(name="plum", sweet=True)


def test_typed_output(backend):
    backend.script(then=Reply.json(PLUM.model_dump()))
    sdk = client()
    assert sdk.responses.parse(model="default", input="A fruit", text_format=Fruit).output_parsed == PLUM
    completion = sdk.chat.completions.parse(model="default", messages=HELLO, response_format=Fruit)
    assert completion.choices[0].message.parsed == PLUM
    assert [request.json["text"]["format"]["strict"] for request in backend.requests] == [True, True]


def test_images_files_and_search(backend):
    backend.script("ok", Reply("See.", searches=["plum"], citations=[("https://example.com", "Plums")]))
    pdf = {"filename": "a.pdf", "file_data": "data:application/pdf;base64," + base64.b64encode(b"%PDF-1").decode()}
    parts = [{"type": "image_url", "image_url": {"url": given.PNG_URL}}, {"type": "file", "file": pdf}]
    client().chat.completions.create(model="default", messages=[{"role": "user", "content": parts}])
    parts = [{"type": "input_image", "image_url": given.PNG_URL}, {"type": "input_file", **pdf}]
    response = strict(client()).responses.create(
        model="default", input=[{"role": "user", "content": parts}], tools=[{"type": "web_search"}]
    )
    assert response.output[-1].content[0].annotations[0].title == "Plums"
    for request in backend.requests:
        assert given.images_in(request) == [given.PNG_URL] and pdf["file_data"].encode() in request.body


def test_the_call_names_the_model_unless_the_client_has_one(backend):
    backend.script(then="ok")
    assert client().responses.create(model="gpt-6-luna", input="hi").model == "gpt-6-luna"
    endpoint = ChatModel("mine", base_url=backend.openai_url)
    client(endpoint).responses.create(model="gpt-4o", input="hi", temperature=0.5, max_output_tokens=99)
    body = backend.requests[1].json
    assert (body["model"], body["temperature"], 99 in body.values()) == ("mine", 0.5, True)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fault", "exception", "code"),
    [
        (Fault.usage_limit(), "RateLimitError", "quota_exhausted"),
        (Fault.failed("context_length_exceeded"), "BadRequestError", "context_length_exceeded"),
        (Fault.http(500), "InternalServerError", "server_error"),
    ],
)
def test_a_failure_is_the_sdks_own_exception(backend, fault, exception, code, stream):
    backend.script(then=fault)
    with pytest.raises(getattr(openai, exception)) as raised:
        client().with_options(max_retries=3).chat.completions.create(model="default", messages=HELLO, stream=stream)
    assert raised.value.code == code and len(backend.requests) <= 6


def test_no_login_and_no_connection_are_the_sdks_own_too():
    with pytest.raises(openai.AuthenticationError, match="fabrica login"):
        client().responses.create(model="default", input="hi")
    with pytest.raises(openai.APIConnectionError):
        client(ChatModel("m", base_url="http://127.0.0.1:9/v1", max_retries=0)).responses.create(model="m", input="hi")


def test_a_failure_in_the_middle_of_a_stream_raises(backend):
    backend.script(then=Fault.failed("bio_policy", after="Half"))
    with pytest.raises(openai.APIError):
        list(client().chat.completions.create(model="default", messages=HELLO, stream=True))
    with pytest.raises(openai.APIError):
        list(client().responses.create(model="default", input="hi", stream=True))


def test_an_answer_that_is_cut_off_says_so(backend):
    backend.script(then=Fault.incomplete("Half"))
    choice = client().chat.completions.create(model="default", messages=HELLO).choices[0]
    *_, last = client().responses.create(model="default", input="hi", stream=True)
    assert (choice.message.content, choice.finish_reason) == ("Half", "length")
    assert (last.type, last.response.output_text) == ("response.incomplete", "Half")


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda sdk: sdk.embeddings.create(model="m", input="x"), "POST /v1/embeddings"),
        (lambda sdk: sdk.responses.retrieve("resp_1"), "GET /v1/responses/resp_1"),
        (lambda sdk: sdk.responses.create(model="m", input="x", previous_response_id="r"), "previous_response_id"),
        (lambda sdk: sdk.responses.create(model="m", input="x", tools=[{"type": "file_search"}]), "file_search"),
        (lambda sdk: sdk.chat.completions.create(model="m", messages=HELLO, n=2), "one choice"),
        (lambda sdk: sdk.chat.completions.create(model="m", messages=[{"content": "x"}]), "'role'"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(backend, call, named):
    with pytest.raises(openai.APIStatusError, match=named):
        call(client())
    assert backend.requests == []


def set_up(library, **names):
    """Run the manual's one line."""
    line = re.search(rf"(?m)^\| {library} \| `(.*)` \|$", (ROOT / "docs/guides/frameworks.md").read_text())[1]
    return eval(line, {"client": client, "async_client": async_client, **names})


def add(a: int, b: int, config: str) -> str:
    """Add."""
    return f"{a + b}{config}"


@pytest.mark.parametrize("stream", [False, True])
async def test_openai_agents(backend, stream):
    import agents

    agents.set_tracing_disabled(True)
    set_up("openai-agents", agents=agents)
    backend.script(given.ADDING[0], Reply.json(PLUM.model_dump()))
    agent = agents.Agent("adder", instructions=given.INSTRUCTIONS, tools=[agents.function_tool(add)], output_type=Fruit)
    if stream:
        result = agents.Runner.run_streamed(agent, "Add")
        assert [event async for event in result.stream_events()]
    else:
        result = await agents.Runner.run(agent, "Add")
    assert (result.final_output, backend.requests[1].tool_outputs, backend.refusals) == (PLUM, ["12 m"], [])


def test_instructor(backend):
    import instructor

    backend.script(Reply.call("Fruit", name="plum"), Reply.call("Fruit", **PLUM.model_dump()))
    fruit = set_up("instructor", instructor=instructor).create(model="any", messages=HELLO, response_model=Fruit)
    assert (fruit.model_dump(), len(backend.requests), backend.refusals) == (PLUM.model_dump(), 2, [])


async def test_llama_index(backend):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.llms.openai import OpenAI

    backend.script(*given.ADDING)
    answer = await FunctionAgent(tools=[add], llm=set_up("LlamaIndex", OpenAI=OpenAI)).run("Add")
    assert (str(answer), backend.requests[1].tool_outputs, backend.refusals) == ("It is 12.", ["12 m"], [])


@pytest.mark.parametrize("stream", [False, True])
async def test_the_sdks_timeout_holds(stream):
    request = {"model": "default", "input": "Hello", "stream": stream, "timeout": 0.05}
    with pytest.raises(openai.APITimeoutError):
        client(ScriptedModel(Fault.silence())).responses.create(**request)
    with pytest.raises(openai.APITimeoutError):
        await async_client(ScriptedModel(Fault.silence())).responses.create(**request)


def test_one_conversation_never_gets_the_reasoning_of_another_whose_call_has_the_same_id():
    class SameIds(Model):
        name = "same-ids"

        async def stream(self, request):
            self.request = request
            user = request.items[0].text
            yield ModelResponse(
                (Reasoning(self.name, (user,)), ToolCallRequest("call_0", "add", {"a": user})), self.name
            )

    def ask(messages):
        return sdk.chat.completions.create(model="default", messages=messages).choices[0].message

    model = SameIds()
    sdk, ann = client(model), {"role": "user", "content": "Ann"}
    reply = ask([ann])
    ask([{"role": "user", "content": "Bob"}])
    ask([ann, reply, {"role": "tool", "tool_call_id": "call_0", "content": "1"}])
    assert model.request.items[1].summary == ("Ann",)
