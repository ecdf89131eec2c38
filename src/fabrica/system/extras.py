"""Optional packages."""

import shlex
from importlib.util import find_spec

from fabrica.core.errors import MissingExtraError

# extra -> {module: the distribution that provides it}
EXTRAS = {
    "acp": {"acp": "agent-client-protocol>=1.2,<2", "mcp": "mcp>=1.30,<3"},
    "local": {"xllamacpp": "xllamacpp", "gguf": "gguf", "huggingface_hub": "huggingface-hub", "numpy": "numpy"},
    "mcp": {"mcp": "mcp>=1.30,<3"},
    "pydantic-ai": {"pydantic_ai": "pydantic-ai-slim"},
    "openai": {"openai": "openai>=3.76,<4"},
    "langgraph": {"langchain": "langchain", "langgraph": "langgraph"},
    "crewai": {"crewai": "crewai>=1.15.44"},
    "strands": {"strands": "strands-agents"},
    "vendor": {"vendor_fabric": "vendor-fabric"},
    "parquet": {"pyarrow": "pyarrow"},
    "temporal": {"temporalio": "temporalio"},
    "otel": {
        "opentelemetry.sdk": "opentelemetry-sdk",
        "opentelemetry.exporter.otlp.proto.http": "opentelemetry-exporter-otlp-proto-http",
        "requests": "requests",
    },
}


def has_extra(extra: str) -> bool:
    """Looks without importing: a framework takes seconds to load."""
    try:
        return all(find_spec(module) for module in EXTRAS[extra])
    except (ImportError, ValueError):
        return False


def install_command(extra: str) -> str:
    return shlex.join(["pip", "install", *EXTRAS[extra].values()])


def require_extra(extra: str, purpose: str) -> None:
    if not has_extra(extra):
        raise MissingExtraError(
            f"{purpose} needs the `{extra}` extra. If you installed Fabrica with uv or pipx, install it again from its "
            f'clone as ".[{extra}]". Otherwise, in its environment, run: {install_command(extra)}'
        )
