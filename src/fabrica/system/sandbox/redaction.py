"""A toolchain's settings without their secrets. Only what is understood is kept: no comment, and no broken file."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from fabrica.system.secrets import looks_random, mask_secrets

_MAX_BYTES = 2**18
_SECRET_WORDS = r"auth(?!or_)|token|passw|passphrase|secret|credential|cookie|header"
_SECRET_NAME = re.compile(rf"(?i){_SECRET_WORDS}|(?:key|cert|pass|pwd?|otp|username|login)(?![a-z])|^env$")
_SECRET_OPTION = re.compile(rf"(?i)(?:{_SECRET_WORDS}|key)[\w.-]*[=:]")  # as in `-Dhttp.proxyPassword=...`
_USER_IN_URL = re.compile(r"://[^\s/]*@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s\"']*")
_URL_PATH = re.compile(r"://[^\s/]*(/[^\s,]*)")
_LONG_WORD = re.compile(r"[A-Za-z0-9_-]{16,}")
_COMMENT = re.compile(r"(?<=[ \t])[#;].*")
_SECTION = re.compile(r"\s*\[[\w .-]+\]\s*")
_SETTING = re.compile(r"\s*(?P<key>[@\w][\w.:@\[\]-]*)\s*(?:=(?!=)|: )(?P<value>.*)")
_CONTINUATION = re.compile(r"\s+(?:\w+://|/)\S+\s*")
_MAVEN_SECRETS = ("servers", "proxies", "properties")


def without_secrets(file: Path, kept: str = ".*") -> bytes:
    """The settings in `file` whose keys match `kept`, and do not look secret. URLs lose their passwords."""
    with suppress(OSError, ValueError, SyntaxError, RecursionError), file.open("rb") as stream:
        text = stream.read(_MAX_BYTES).decode("utf-8-sig")
        if file.suffix == ".xml":
            return _xml(text).encode()
        if file.suffix == ".toml" or (file.name == "config" and file.parent.name != "git"):  # Cargo's old name
            return _toml(text).encode()
        return _lines(text, re.compile(kept, re.IGNORECASE)).encode()
    return b"<settings/>\n" if file.suffix == ".xml" else b""


def public_value(name: str, value: str) -> str | None:
    """The value of a setting or a variable as a command may see it, or None if it may be a secret."""
    value = _QUERY.sub(r"\1", _USER_IN_URL.sub("://", value))
    if _SECRET_NAME.search(name) or _SECRET_OPTION.search(value) or mask_secrets(value)[1]:
        return None
    # Some registries take their token as a part of the path.
    words = [word for path in _URL_PATH.findall(value) for word in _LONG_WORD.findall(path)]
    if "file://" not in value and any(map(looks_random, words)):
        return None
    return value


def _lines(text: str, kept: re.Pattern[str]) -> str:
    """For `.npmrc`, `pip.conf` and their kin."""
    lines = []
    key = None  # of the last setting, if it was kept
    for line in _COMMENT.sub("", text).splitlines():
        if _SECTION.fullmatch(line):
            lines.append(line)
        elif _CONTINUATION.fullmatch(line):
            if key and (value := public_value(key, line)):
                lines.append(value)
        elif (setting := _SETTING.fullmatch(line)) and kept.fullmatch(setting["key"]):
            value = public_value(setting["key"], setting["value"])
            key = None if value is None else setting["key"]
            if value is not None:
                lines.append(line[: setting.start("value")] + value)
        else:
            key = None
    return "".join(f"{line}\n" for line in lines)


def _toml(text: str) -> str:
    import tomllib

    return "".join(f"{pair}\n" for pair in _toml_pairs(tomllib.loads(text)))


def _toml_pairs(table: dict[str, Any]) -> list[str]:
    pairs = []
    for key, value in table.items():
        if public_value(key, key) == key and (written := _toml_value(value)):
            pairs.append(f"{json.dumps(key, ensure_ascii=False)} = {written}")
    return pairs


def _toml_value(value: object) -> str | None:
    if isinstance(value, dict):
        return f"{{{', '.join(_toml_pairs(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(filter(None, map(_toml_value, value)))}]"
    if isinstance(value, str):
        public = public_value("", value)
        return None if public is None else json.dumps(public, ensure_ascii=False)
    return str(value).lower()


def _xml(text: str) -> str:
    """For Maven, which knows a downloaded file by the id of the mirror that it came from."""
    from xml.etree import ElementTree

    root = ElementTree.fromstring(text)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib.clear()
        element.tail = None
    for element in root.iter():
        element.text = None if len(element) or element is root else public_value(element.tag, element.text or "")
        for child in [child for child in element if child.tag in _MAVEN_SECRETS]:
            element.remove(child)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
