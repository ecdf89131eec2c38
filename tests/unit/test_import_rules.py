"""The import rules that are about single files. import-linter checks the layers, as pyproject.toml lists them.

An import counts wherever it stands: also inside a function, or under `TYPE_CHECKING`.
"""

import ast
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import pytest

from fabrica.system.settings import PROVIDERS
from tests.support import ROOT

# Each optional package, and the beginnings of the names of the modules that may import it.
ADAPTERS = {
    "acp": ("acp",),
    "crewai": ("integrations.crewai", "fabric.runners.crewai"),
    "gguf": ("models.local",),
    "huggingface_hub": ("models.local",),
    "langchain": ("integrations.langchain", "fabric.runners.langgraph"),
    "langchain_core": ("integrations.langchain", "fabric.runners.langgraph"),
    "langgraph": ("integrations.langchain", "fabric.runners.langgraph"),
    "mcp": ("tools.mcp",),
    "numpy": ("models.local",),
    "openai": ("integrations.openai",),
    "opentelemetry": ("integrations.otel",),
    "pydantic_ai": ("integrations.pydantic_ai",),
    "strands": ("integrations.strands", "fabric.runners.strands"),
    "temporalio": ("batch.temporal",),
    "vendor_fabric": ("fabric.agentic_data", "fabric.vendor"),
    "xllamacpp": ("models.local",),
}


@dataclass
class Source:
    depth: int  # folders below `fabrica/`
    names: set[str]  # the dotted names that it imports, or reaches through an imported name
    compared_providers: list[int]  # the lines that compare a provider's name


def read_package(folder):
    """Maps each module's name to its `Source`."""
    modules = {}
    for file in folder.rglob("*.py"):
        parts = file.relative_to(folder.parent).with_suffix("").parts
        tree = ast.parse(file.read_bytes())
        names = names_used(tree, package=parts[:-1])
        modules[".".join(parts).removesuffix(".__init__")] = Source(len(parts) - 2, names, provider_comparisons(tree))
    return modules


def names_used(tree, package):
    nodes = list(ast.walk(tree))
    imported = [pair for node in nodes for pair in bindings(node, package)]
    names = {name for _, name in imported}
    meanings = dict(imported)
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in meanings:
            names.add(f"{meanings[node.value.id]}.{node.attr}")
    return names


def provider_comparisons(tree):
    lines = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare | ast.Match):
            constants = [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]
            if any(name in constants for name in PROVIDERS) and "provider" in ast.unparse(node):
                lines.append(node.lineno)
    return lines


def bindings(node, package):
    """For an import statement, each local name with what it stands for."""
    if isinstance(node, ast.Import):
        return [(alias.asname or alias.name, alias.name) for alias in node.names]
    if not isinstance(node, ast.ImportFrom):
        return []
    base = package[: len(package) + 1 - node.level] if node.level else ()
    origin = ".".join(filter(None, [*base, node.module]))
    return [(alias.asname or alias.name, f"{origin}.{alias.name}") for alias in node.names]


def home_of(name, modules):
    """The module that holds a dotted name. It is empty for a name from another package."""
    while name and name not in modules:
        name = name.rpartition(".")[0]
    return name


def circles(modules):
    graph = {module: {home_of(name, modules) for name in source.names} - {module} for module, source in modules.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return [" imports ".join(reversed(error.args[1]))]
    return []


def private_imports(modules):
    return [
        f"{module} uses {name}"
        for module, source in modules.items()
        for name in source.names
        if home_of(name, modules) and any(part.startswith("_") and not part.endswith("__") for part in name.split("."))
    ]


def deep_folders(modules):
    return [module for module, source in modules.items() if source.depth > 2]


def frameworks_outside_their_adapters(modules):
    return [
        f"{module} imports {package}"
        for module, source in modules.items()
        for package in {name.partition(".")[0] for name in source.names} & ADAPTERS.keys()
        if not module.removeprefix("fabrica.").startswith(ADAPTERS[package])
    ]


def providers_compared_outside_models(modules):
    return [
        f"{module}:{line} compares a provider's name: ask the model, or models/providers.py"
        for module, source in modules.items()
        for line in source.compared_providers
        if not module.startswith("fabrica.models")
    ]


@pytest.fixture(scope="module")
def modules():
    return read_package(ROOT / "src/fabrica")


@pytest.mark.parametrize(
    "rule",
    [circles, private_imports, deep_folders, frameworks_outside_their_adapters, providers_compared_outside_models],
)
def test_the_source_has_no(rule, modules):
    assert "fabrica.agent" in modules
    breaches = rule(modules)
    assert not breaches, "\n".join(breaches)


@pytest.mark.parametrize(
    ("rule", "files"),
    [
        (circles, {"a.py": "from fabrica import b", "b.py": "def late():\n from fabrica.a import name"}),
        (circles, {"a/__init__.py": "from .b import name", "a/b.py": "from . import other"}),
        (private_imports, {"a.py": "from fabrica.b import _name", "b.py": ""}),
        (private_imports, {"a.py": "from fabrica import b as c\nc._name", "b.py": ""}),
        (deep_folders, {"a/b/c/d.py": ""}),
        (frameworks_outside_their_adapters, {"integrations/strands.py": "import crewai.tools"}),
        (providers_compared_outside_models, {"a.py": "settings.provider != 'codex'"}),
        (providers_compared_outside_models, {"a.py": "stored['provider'] in ('responses', 'chat')"}),
        (providers_compared_outside_models, {"a.py": "match provider:\n case 'local': pass"}),
    ],
)
def test_each_rule_finds_a_breach(rule, files, tmp_path):
    for name, text in files.items():
        file = tmp_path / "fabrica" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    assert rule(read_package(tmp_path / "fabrica"))
