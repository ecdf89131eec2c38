"""A review for other programs. Whatever the model or the repository wrote stays text in each format."""

import hashlib
import re
from collections import defaultdict
from typing import Any
from urllib.parse import quote

from fabrica.core.text import revealed, some_of
from fabrica.core.version import __version__
from fabrica.review.results import Finding, Review

_SARIF_RULE = "defect"
_SARIF_LEVELS = {"P0": "error", "P1": "error", "P2": "warning", "P3": "note"}
_GITHUB_LEVELS = {**_SARIF_LEVELS, "P3": "notice"}
_SKIPPED = {
    "withheld": "Not reviewed (secret or excluded)",
    "binary": "Not reviewed (binary)",
    "generated": "Not reviewed in full (generated)",
    "too_large": "Not reviewed in full (too large; raise --max-calls or name paths)",
    "submodule": "Not reviewed (another repository)",
    "unmerged": "Not reviewed (in conflict)",
    "failed": "Not reviewed (the model failed)",
    "hidden": "Not reviewed (this change also edits the rules that leave them out)",
}
_SARIF_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_CODE_SPAN = re.compile(r"((?<!`)`[^`]+`(?!`))")
_MARKDOWN_SIGN = re.compile(r"[\\`*_\[\]<>#|~&!$]|:(?=//|\w+:)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= |$)")


def summary(review: Review) -> list[str]:
    """The verdict, and then whatever the reader must know to rely on it."""
    if not review.files:
        return [f"Nothing to review in {review.target}."]
    files = _counted(len(review.files), "file")
    findings = _counted(len(review.findings), "finding") if review.findings else "No findings"
    if not review.findings and not review.usage_by_model:
        findings = "Nothing was reviewed"
    lines = [f"{findings} in {review.target} ({files})."]
    if review.dropped:
        lines.append(f"Dropped {_counted(review.dropped, 'finding')} whose quoted code is not in the file.")
    skipped = defaultdict(list)
    for file in review.not_reviewed:
        skipped[file.reason].append(file.path)
    return lines + [f"{_SKIPPED[reason]}: {some_of(paths)}." for reason, paths in skipped.items()]


def as_json(review: Review) -> dict[str, Any]:
    return {
        "status": review.status,
        "error": review.error,
        "target": review.target,
        "findings": review.findings,
        "dropped": review.dropped,
        "files": review.files,
        "not_reviewed": review.not_reviewed,
        "masked": review.masked,
        "models": list(review.usage_by_model),
        "usage": review.usage,
    }


def as_markdown(review: Review) -> str:
    """For a comment on a pull request."""
    blocks = ["## Review", *(_markdown_text(line) for line in summary(review))]
    for finding in review.findings:
        code = revealed(finding.code)
        fence = _more_backticks_than(code, 3)
        blocks.append(f"### {finding.priority}: {_markdown_prose(finding.title)}")
        blocks.append(_markdown_code(f"{finding.path}:{finding.start_line}"))
        blocks.append(f"{fence}{_language(finding.path)}\n{code}\n{fence}")
        blocks.append(_markdown_prose(finding.reason))
        if finding.fix:
            blocks.append(f"**Fix:** {_markdown_prose(finding.fix)}")
    return "\n\n".join(blocks)


def as_github(review: Review) -> str:
    """Workflow commands, which GitHub Actions shows as annotations."""
    lines = []
    for finding in review.findings:
        place = f"file={_github_property(finding.path)},line={finding.start_line},endLine={finding.end_line}"
        title = _github_property(f"{finding.priority}: {finding.title}")
        lines.append(f"::{_GITHUB_LEVELS[finding.priority]} {place},title={title}::{_github_data(prose(finding))}")
    lines.append("::notice title=Fabrica review::" + _github_data("\n".join(summary(review))))
    return "\n".join(lines)


def as_sarif(review: Review) -> dict[str, Any]:
    """SARIF 2.1.0. Viewers match the results of two runs by their rule, so there is one, whatever the priority."""
    rules = [{"id": _SARIF_RULE, "shortDescription": {"text": "A defect that the change brings in"}}]
    notes = [{"level": "note", "message": _sarif_message(line)} for line in summary(review)]
    if review.error:
        notes.append({"level": "error", "message": _sarif_message(review.error)})
    run = {
        "tool": {"driver": {"name": "Fabrica", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": review.error is None, "toolExecutionNotifications": notes}],
        "results": [_sarif_result(finding) for finding in review.findings],
    }
    return {"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}


def _sarif_result(finding: Finding) -> dict[str, Any]:
    artifact = {"uri": quote(finding.path), "uriBaseId": "%SRCROOT%"}
    region = {"startLine": finding.start_line, "endLine": finding.end_line, "snippet": {"text": finding.code}}
    # By the code and not by the title, which the model words differently in every run.
    fingerprint = hashlib.sha256(f"{finding.path}\0{finding.code}".encode()).hexdigest()
    return {
        "ruleId": _SARIF_RULE,
        "level": _SARIF_LEVELS[finding.priority],
        "message": _sarif_message(f"{finding.priority}: {finding.title}\n\n{prose(finding)}"),
        "locations": [{"physicalLocation": {"artifactLocation": artifact, "region": region}}],
        "partialFingerprints": {"quotedCode/v1": fingerprint},
        "properties": {"priority": finding.priority},
    }


def _sarif_message(text: str) -> dict[str, str]:
    """Even in plain text, SARIF reads `{0}` as a placeholder and `[a](b)` as a link."""
    text = text.replace("{", "{{").replace("}", "}}")
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", text) if "](" in text else text}


def prose(finding: Finding) -> str:
    return f"{finding.reason}\n\nFix: {finding.fix}" if finding.fix else finding.reason


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _github_data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _github_property(text: str) -> str:
    return _github_data(text).replace(":", "%3A").replace(",", "%2C")


def _markdown_prose(text: str) -> str:
    """One paragraph, in which only `inline code` keeps its meaning."""
    pieces = _CODE_SPAN.split(" ".join(text.split()))
    pieces[::2] = map(_markdown_text, pieces[::2])
    return "".join(pieces)


def _markdown_text(text: str) -> str:
    # GitHub finds mentions and issue numbers after it has read the escapes. A zero-width space hides them.
    return re.sub(r"[@#](?=\w)", r"\g<0>&#8203;", _MARKDOWN_SIGN.sub(r"\\\g<0>", text))


def _markdown_code(text: str) -> str:
    ticks = _more_backticks_than(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _more_backticks_than(text: str, least: int) -> str:
    longest = max(map(len, re.findall(r"`+", text)), default=0)
    return "`" * max(least, longest + 1)


def _language(path: str) -> str:
    suffix = re.search(r"\.([A-Za-z0-9]+)\Z", path)
    # GitHub draws or acts on a block in these, instead of showing it.
    is_active = suffix and suffix[1].lower() in ("mermaid", "math", "geojson", "topojson", "stl", "suggestion")
    return suffix[1] if suffix and not is_active else ""
