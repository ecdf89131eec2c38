"""What Fabrica offers to programs, as data, and what a later Fabrica has lost of it.

The same code describes a release and today's code, so it uses only public names and the `fabrica` entry point.
"""

import ast
import inspect
import re
import textwrap
from enum import Enum
from importlib import import_module, metadata
from inspect import Parameter
from typing import Unpack, get_args, get_origin

import click

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def python_surface(module_name):
    """Maps each name, such as `Agent.run`, to its signature, or to a word for what has none."""
    module = import_module(module_name)
    surface = {}
    for name in module.__all__:
        value = getattr(module, name)
        surface[name] = _description(value)
        if inspect.isclass(value) and _is_ours(value):
            surface |= {f"{name}.{member}": about for member, about in _members(value).items()}
            surface |= {f"{name} is a {base.__name__}": "base" for base in _catchable_bases(value)}
    return surface


def reference_pages(folder):
    """Maps each module to its page of the API reference."""
    pages = {"fabrica": (folder / "api.md").read_text()}
    for page in sorted(folder.glob("api/*.md")):
        text = page.read_text()
        pages[text.split()[1]] = text
    return pages


def documented_part(names, page):
    """Those of a module's names that its page of the API reference shows. Only they are promised."""
    sections = dict(re.findall(r"(?ms)^#+ (\w+)\n(.*?)(?=^#+ \w+\n|\Z)", page))
    shown = {}
    for name, about in names.items():
        owner, *rest = re.split(r"\.| is a ", name)
        section = sections.get(owner, "")
        mentions = [rf"(?m)(?:^    |[`.(]|, ){word}\b" for word in rest]
        if section and all(re.search(mention, section) for mention in mentions):
            shown[name] = about
    return shown


def python_losses(module_name, released):
    today = python_surface(module_name)
    losses = []
    for name, before in released.items():
        if name not in today:
            losses.append(f"{module_name}.{name} is gone")
        elif not is_compatible(before, today[name]):
            losses.append(f"{module_name}.{name} was `{before}` and is `{today[name]}`")
    return losses


def command_surface():
    """Maps each command, such as `fabrica sessions list`, to the ways in which it can be called."""
    (script,) = metadata.entry_points(group="console_scripts", name="fabrica")
    return dict(_commands("fabrica", import_module(script.module).cli))


def command_losses(released):
    today = command_surface()
    losses = []
    for command, before in released.items():
        if command not in today:
            losses.append(f"`{command}` is gone")
            continue
        now = today[command]
        losses += [f"`{command}` has lost `{each}`" for each in before["takes"] if each not in now["takes"]]
        losses += [f"`{command}` now needs `{each}`" for each in now["needs"] if each not in before["needs"]]
    return losses


def json_keys(document, path=""):
    """Each key with its value's type, such as `.sessions[].name: str`. A null promises only that the key is there."""
    keys = {path}
    if isinstance(document, dict):
        for key, value in document.items():
            keys |= json_keys(value, f"{path}.{key}")
    elif isinstance(document, list):
        for value in document:
            keys |= json_keys(value, f"{path}[]")
    elif document is not None:
        keys.add(f"{path}: {'number' if type(document) in (int, float) else type(document).__name__}")
    return keys


def _is_ours(cls):
    """With the `vendor` extra, `AgenticData` inherits from the last two what it otherwise has itself."""
    return cls.__module__.split(".")[0] in ("fabrica", "pytest_fabrica", "vendor_fabric", "extended_data")


def _catchable_bases(cls):
    return [base for base in cls.__mro__[1:] if issubclass(base, Exception) and not base.__name__.startswith("_")]


def _members(cls):
    members = {}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        members |= dict.fromkeys([*inspect.get_annotations(base), *_set_on_self(base)], "attribute")
        members |= {name: _description(getattr(cls, name, None)) for name in vars(base) if not name.startswith("_")}
    return {name: about for name, about in members.items() if not name.startswith("_")}


def _set_on_self(cls):
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(cls)))
    except OSError:  # a class that was made by a call
        return []
    targets = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    return [node.attr for node in targets if isinstance(node.value, ast.Name) and node.value.id == "self"]


def _description(value):
    if isinstance(value, Enum):
        return f"member {value.value!r}"
    if inspect.isclass(value) and _is_ours(value) and not issubclass(value, Enum):
        return _signature(value)
    if inspect.isroutine(value) and callable(value):
        return ("async " if inspect.iscoroutinefunction(value) else "") + _signature(value)
    return "attribute"


def _signature(function):
    """Such as `(prompt, *, history=...)`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # it takes what a built-in base takes
        return "attribute"
    bare = [each for parameter in parameters for each in _spelled_out(parameter)]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=...")


def _spelled_out(parameter):
    """Without its type and its default's value. `**options: Unpack[Options]` becomes the keywords of `Options`."""
    if get_origin(parameter.annotation) is Unpack:
        (options,) = get_args(parameter.annotation)
        return [Parameter(name, Parameter.KEYWORD_ONLY, default=...) for name in options.__annotations__]
    default = Parameter.empty if parameter.default is Parameter.empty else ...
    return [Parameter(parameter.name, parameter.kind, default=default)]


def is_compatible(before, now):
    """Whether every call that fitted `before` fits `now`, and means the same."""
    if before == now or before == "attribute":
        return True
    if not before.endswith(")") or not now.endswith(")") or before.startswith("async") != now.startswith("async"):
        return False
    old = _parameters(before)
    new = _parameters(now)
    old_positional = [each for each in old.values() if each.kind in POSITIONAL]
    new_positional = [each for each in new.values() if each.kind in POSITIONAL]
    if len(new_positional) < len(old_positional):
        return False
    for first, second in zip(old_positional, new_positional, strict=False):
        if first.kind is Parameter.POSITIONAL_OR_KEYWORD and (first.name, first.kind) != (second.name, second.kind):
            return False
    kinds = {each.kind for each in new.values()}
    for each in old.values():
        if each.kind in VARIADIC and each.kind not in kinds:
            return False
        if each.kind is Parameter.KEYWORD_ONLY and each.name not in new and Parameter.VAR_KEYWORD not in kinds:
            return False
    return _required(new) <= _required(old)


def _parameters(signature):
    return inspect.signature(eval(f"lambda {signature.removeprefix('async ')[1:-1]}: None")).parameters


def _required(parameters):
    """Each by its position, if it has one."""
    return {
        position if each.kind in POSITIONAL else each.name
        for position, each in enumerate(parameters.values())
        if each.default is each.empty and each.kind not in VARIADIC
    }


def _commands(path, command):
    takes = []
    needs = []
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for parameter in command.params:
        if parameter in arguments:
            names = [f"argument {arguments.index(parameter) + 1}"]
        else:
            names = [name if parameter.is_flag else f"{name} VALUE" for name in parameter.opts]
        takes += [*names, *parameter.secondary_opts]
        takes += [f"{names[0]} as {choice}" for choice in getattr(parameter.type, "choices", ())]
        if parameter.multiple or parameter.nargs == -1:
            takes.append(f"{names[0]}, repeated")
        if parameter.required:
            needs.append(names[0])
    yield path, {"takes": takes, "needs": needs}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in sorted({*command.list_commands(context), *command.commands}):
            yield from _commands(f"{path} {name}", command.get_command(context, name))
