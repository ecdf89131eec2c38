import pytest

from fabrica.fabric import get_runner
from fabrica.fabric.capabilities import (
    AgentCapabilityProviderMixin,
    AgentCapabilitySpec,
    agent_capability,
    runtime_capability,
    tool_capability,
)


class Base(AgentCapabilityProviderMixin):
    @runtime_capability("greet", aliases=("hello",), description="Say hello.")
    @agent_capability("welcome", kind="social")
    def say(self, name):
        return f"hello {name}"

    @tool_capability("count")
    @staticmethod
    def length(text):
        return len(text)


def test_decorators_stack_and_aliases_dispatch():
    assert [spec.name for spec in Base.list_capabilities()] == ["greet", "welcome", "count"]
    assert Base.list_capabilities(kind="tool") == (AgentCapabilitySpec("count", "tool"),)
    assert Base().call_capability("hello", name="Ada") == Base().welcome("Ada") == "hello Ada"
    assert Base().count("abc") == 3 and {"greet", "hello", "count", "say"} <= set(dir(Base()))


def test_a_subclass_inherits_overrides_and_redeclares():
    class Louder(Base):
        def say(self, name):
            return "HELLO"

    class Other(Base):
        @tool_capability("greet")
        def wave(self):
            return "wave"

    assert Louder().hello("Ada") == "HELLO"
    assert (Other().greet(), Other().capability_map()["greet"].kind) == ("wave", "tool")
    assert Base.agent_capability_methods["greet"] == "say"


def test_the_maps_are_read_only_and_an_undeclared_name_is_an_attribute_error():
    for mapping in (Base.agent_capabilities, Base.agent_capability_methods):
        with pytest.raises(TypeError):
            mapping["new"] = None
    with pytest.raises(AttributeError, match="It has: greet"):
        Base().call_capability("say")
    assert not hasattr(Base(), "missing")


def test_a_runner_declares_its_capabilities():
    names = "build_fabric_agent run build_and_run build_agent build_task get_llm run_fabric_agent"
    assert list(get_runner().agent_capabilities) == names.split()
