"""The one secret filter for every path from a user's files to a model. It is a safety net, not a proof."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from fabrica.system.exclusions import PathPatterns
from fabrica.system.paths import project_folders
from fabrica.system.secret_paths import is_secret_file, login_paths
from fabrica.system.settings import Settings

MASK = "[masked secret]"

# Each pattern starts with a literal and never backtracks far, so a scan is fast and linear.
_TOKEN_FORMATS = {
    "AKIA": r"[A-Z0-9]{16}\b",
    "ASIA": r"[A-Z0-9]{16}\b",
    "AIza": r"[\w-]{35,}+",
    "GOCSPX-": r"[\w-]{20,}+",
    "ya29.": r"[\w-]{30,}+",
    "gh": r"[pousr]_[A-Za-z0-9]{30,}+",
    "github_pat_": r"\w{30,}+",
    "glpat-": r"[\w-]{20,}+",
    "hf_": r"[A-Za-z0-9]{30,}+",
    "npm_": r"[A-Za-z0-9]{30,}+",
    "pypi-": r"AgE[\w-]{30,}+",
    "sk-": r"(?:(?:proj|ant|svcacct|admin|or)-[\w-]{20,}+|[A-Za-z0-9]{20}[\w-]*+)",
    "sk_": r"(?:live|test)_[A-Za-z0-9]{16,}+",
    "rk_": r"(?:live|test)_[A-Za-z0-9]{16,}+",
    "whsec_": r"[A-Za-z0-9+/]{24,}+",
    "gsk_": r"[A-Za-z0-9]{30,}+",
    "xox": r"[abeprs]-[\w-]{10,}+",
    "SG.": r"[\w-]{22}\.[\w-]{40,}+",
    "dop_v1_": r"[0-9a-f]{64}",
    "AGE-SECRET-KEY-1": r"[A-Z0-9]{50,}+",
    "eyJ": r"[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*+",
    "hooks.slack.com/services/": r"[\w/]{20,}+",
    "LS0tLS1CRUdJTi": r"[A-Za-z0-9+/=]{30,}+",  # a PEM file in base64, as Kubernetes stores one
}
_KEY_KINDS = ("api", "access", "account", "private", "secret", "encryption", "signing", "master")
_SECRET_KEY = "|".join(f"(?<={kind}key)|(?<={kind}[_-]key)" for kind in _KEY_KINDS)
_PLAIN_KINDS = ("PUBLIC", "CACHE", "SORT", "PARTITION", "FOREIGN", "ROUTING", "IDEMPOTENCY", "LOCK")
_PLAIN_KEY = "".join(f"(?<!(?<![A-Z]){kind}_KEY)" for kind in _PLAIN_KINDS)
_ASSIGNMENT = rf"""(?x) (?=[pPsStTkK])
    (?: (?i: passw(?:or)?d | passphrase | secret | token | key (?:{_SECRET_KEY}) )
      | (?<=_) (?:PASS|KEY) {_PLAIN_KEY} ) (?i:_base)?
    (?: \\?["']? \]?
        (?i: :\ ? &? (?:\w{{1,12}}\[)? (?:str|string|bytes) [\]?]? (?:\ \|\ None)? )?  # its type
        [ \t]{{0,20}} (?: := | => | [:=] ) [ \t]{{0,20}}
      | (?<=[A-Z]) ["'], \ ? (?=["']) )                                              # getenv("NAME", "default")
    (?: [br\\]? ["'`] )?
    ( (?<=["'`]) (?>(?: [^\s"'`\\] | \\(?!") ){{8,500}}) (?=\\?["'`])
    | (?<!["'`]) [^\s"'`()\[\]<>,;&]{{8,500}}+ (?=[\s;&"']|\Z) )"""
_ASSIGNMENT_CUES = [
    name + r"""(?:_base)?(?:\\?["']?\]?[ \t]*+[:=]|["'],)"""
    for name in ("pass(?:word|wd|phrase)?", "secret", "token", "key")
]
_BASE64_CUE = r"\n(?:(?<=[a-z0-9+/]{64}\n)|(?<=[a-z0-9+/]{64}\r\n))"
_PLACEHOLDER = re.compile(
    r"(?i)^[$%<\[*]|\{|^(?:your|my|test|dummy|fake)[-_]|example|changeme|x{5}|^https?:|\.\.\."
    r"|(?-i:^/[A-Z]?[a-z\d_.-]++(?:/|$))"  # a path, but not base64 that happens to start with a slash
    r"|^[\w.-]++(?:/[\w.-]++)*/[\w-]++(?>(?-i:\.[a-z]{2,8})+)$"  # a file in a folder
    r"|^(?:required|nullable|sometimes)\|"  # Laravel's rules for a field
)
_STOCK_WORDS = (
    "test(?:ing)?|pass(?:w[o0]r[dt]|wd)?|contraseña|wachtwoord|lösenord|456|789|321"
    "|secret|admin|user|guest|root|dummy|fake|mock|demo|sample|default"
    "|wrong|(?:in)?valid|(?:in)?correct|bad|good|new|old|my|some|(?:an)?other|super|top|very|strong|(?:in)?secure"
    "|foo|bar|baz|abc|qwerty|dev|local|api|key|token|value|postgres|mysql|redis|x-oauth-basic"
)
_COUNTING = "1(?:2(?:3(?:4(?:5(?:6(?:7(?:8(?:90?)?)?)?)?)?)?)?)?"
# What tests and tutorials use: `testpass`, `Secret123!`, `12345678`.
_STOCK_PASSWORD = re.compile(rf"(?i)(?>(?:{_STOCK_WORDS}|{_COUNTING}|[!._-])+)")
_NAME_PART = r"(?:(?>(?:[A-Z]?[a-z]{2,}+)+)\d{0,2}|[A-Z]++|v?\d{1,4}|%[sd])"
_WORDS = re.compile(
    r"(?:[A-Za-z]+\d{0,2}[._-])+[A-Za-z]+\d{0,2}|(?i:.*(?:password|secret|token)[a-z]*)"
    rf"|(?=[a-z]{{2,}}+.*[:/])(?>(?:{_NAME_PART}[:/._-]++)+){_NAME_PART}?"  # a name in a store, such as `orders:v2`
)
# The numbers in the name of a type are those of an algorithm, a format or a size.
_NUMBERED_TERM = (
    r"(?i:(?:ed|x|curve)(?:25519|448|509)|secp\d{3}[kr]1|p-?(?:256|384|521)|(?:oauth|argon|pbkdf|blake)[123]|v\d"
    r"|chacha20|poly1305|(?:aes|sha|rsa|[hre]s|u?int|u|bytes?|base|utf|pkcs)(?:128|256|384|512|2048|4096|[136][246]|8|1))"
)
_TYPE_NAME = re.compile(rf"(?>(?:[a-z]{{2,}}+[.:]|{_NUMBERED_TERM}|[A-Z][a-z]{{2,}}+|[A-Z]{{2,5}}(?![a-z])|[.:|?=*])+)")
# The user's name may be an email address, or a token that an earlier rule has masked.
_URL_PASSWORD = rf"""://(?:{re.escape(MASK)}|[^\s/:]{{0,200}}+):([^\s/"']{{3,200}})@"""
_OWNERS = re.compile(r"^(?>(?:[a-z_]{2,20}+\.)+)")  # what comes before the last name in `self.form.token2`
_AUTHORIZATION = r"(?i:authorization)[\"']?[:=,] ?[\"']?"
_EXTRA_HEADER = r"(?i:extraheader)[ \t=\"']{1,9}[\w-]{1,60}: ?(?:\w{1,20} )?([^\s\"']{8,}+)"  # in Git's config
# On a command line: `--token VALUE`, and `curl -u name:password`.
_FLAG = r"""--[a-z-]{0,30}(?:token|password|secret|api-key) ["']?([^\s"'`()<>,;&]{8,500}+)"""
_USER_FLAG = r""" (?:-u|--user)[ =]["']?[^\s:"']{1,200}+:(?!\d++(?:\s|$))([^\s"'`]{8,500}+)"""
_KEY_MARKER = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
_KEY_MATERIAL = re.compile(
    r"(?m)(^[-+ ]?|\\[nr]|[ \t\"':])([A-Za-z0-9+/=]{16,}+|(?<![ \t\"':])[A-Za-z0-9+/=]{2,}+(?=\r?$|\\[nr]))"
)
# A line end or key material follows a real marker, but not one that source code only mentions.
_KEY_START = re.compile(r"\r?\n|\\[nr]|[^A-Za-z0-9]{0,80}[A-Za-z0-9+/]{30}")
_OPEN_KEY = re.compile(r"(?s)(?>(?:.{0,200}?[A-Za-z0-9+/=]{24,}+)*)")  # as far as the material goes, with no END
_MAX_KEY_CHARS = 20_000


class SecretFiles:
    """Answers `path in secret_files`, for a path that is absolute or relative to `root`. A folder's ends in `/`.

    `settings` come from `settings_for(folder)`, where `folder` is by default `root`. A pattern is written from where
    its settings file is, so it is tried from each folder that may hold one.
    """

    def __init__(self, root: Path, settings: Settings, folder: Path | None = None) -> None:
        self.root = Path(os.path.realpath(root))
        self.exclusions = settings.exclude
        self.logins = login_paths(settings)
        self._root = os.path.join(root, "")
        self._real_root = os.path.join(self.root, "")
        starts = {root, *project_folders(), *project_folders(folder or root)}
        self._excluded = PathPatterns(settings.exclude, starts)
        self._unmasked = PathPatterns(settings.unmasked, starts)
        self._logins = tuple(f"{path}/".casefold() for path in self.logins)
        self._hard_linked = [path for path in self.logins if os.path.isfile(path) and path.stat().st_nlink > 1]

    def __contains__(self, path: str | Path) -> bool:
        name = os.fspath(path).removeprefix(self._root)
        return is_secret_file(name) or self.is_login(name) or self.is_excluded(name)

    def is_excluded(self, path: str) -> bool:
        """Whether the `exclude` setting withholds it, whatever its name."""
        return self._excluded.covers(self._root, path)

    def is_login(self, name: str) -> bool:
        """Whether this is where a login is kept, or another name for such a file."""
        full = name if name.startswith("/") else self._real_root + name
        for login in self._hard_linked:
            with suppress(OSError):
                if login.samefile(full):
                    return True
        return f"{full}/".casefold().startswith(self._logins)

    def is_unmasked(self, path: str | Path) -> bool:
        """Whether the user's `unmasked` setting lets this file's text go to a model as it is."""
        return self._unmasked.covers(self._root, os.fspath(path))


def mask_secrets(text: str) -> tuple[str, int]:
    """`text` with its keys, tokens and passwords replaced, and how many there were. Every line keeps its place."""
    text, keys = mask_private_keys(text)
    text, others = mask_lines(text)
    return text, keys + others


def mask_lines(text: str) -> tuple[str, int]:
    """The second half of `mask_secrets`. It treats each line on its own, so it can be given only those that matter."""
    count = 0
    lowered = _lowered(text)
    for rule in _rules():
        if rule.hint not in lowered:
            continue
        pieces = []
        done = 0
        for match in filter(rule.is_secret, rule.matches(text, lowered)):
            pieces += [text[done : match.start(1)], MASK]
            done = match.end(1)
            count += 1
        if pieces:
            text = "".join([*pieces, text[done:]])
            lowered = _lowered(text)
    return text, count


def looks_random(value: str) -> bool:
    """Whether this could be a generated secret, rather than words or a placeholder."""
    return bool(re.search(r"\d", value)) and not is_placeholder(value) and not _WORDS.fullmatch(value)


@dataclass(frozen=True)
class _Rule:
    expression: str  # group 1 is the secret
    is_secret: Callable[[re.Match[str]], bool]
    hint: str  # in lower case; a text without it cannot match
    cues: Sequence[re.Pattern[str]]  # for a slow pattern: quick ones, in lower case, that find the lines to try

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Compiled at its first use. Most rules never have one, and all of them would delay the first command."""
        return re.compile(self.expression, re.ASCII | re.MULTILINE)

    def matches(self, text: str, lowered: str) -> Iterator[re.Match[str]]:
        if not self.cues:
            yield from self.pattern.finditer(text)
            return
        end = -1
        for place in sorted(found.start() for cue in self.cues for found in cue.finditer(lowered)):
            if place > end:
                end = lowered.index("\n", place)
                yield from self.pattern.finditer(text, text.rfind("\n", 0, place) + 1, end)


def _lowered(text: str) -> str:
    """With every character in its place, which `str.lower` does not promise, and with a final line end."""
    return text.encode("ascii", "replace").lower().decode() + "\n"


@lru_cache(maxsize=1)
def _rules() -> list[_Rule]:
    def rule(
        pattern: str, is_secret: Callable[[re.Match[str]], bool], hint: str = "", cues: Sequence[str] = ()
    ) -> _Rule:
        return _Rule(pattern, is_secret, hint, list(map(re.compile, cues)))

    def token(prefix: str, rest: str) -> _Rule:
        # Not inside a word. A `-` counts as part of one, except as the first column of a diff.
        start = re.escape(prefix)
        pattern = rf"({start}(?:(?<![\w-]{start})|(?<=^-{start})|(?<=\\[nrt]{start})){rest})"
        return rule(pattern, lambda _: True, prefix.lower())

    def any_value(match: re.Match[str]) -> bool:
        return not is_placeholder(match[1])

    def random_value(match: re.Match[str]) -> bool:
        return looks_random(match[1])

    return [
        *(token(prefix, rest) for prefix, rest in _TOKEN_FORMATS.items()),
        rule(r"://([\w.~%+=-]{20,200}+)(?::[^\s/@]{0,200}+)?@", random_value, "://"),  # a token as the user's name
        rule(_URL_PASSWORD, _is_url_password, "://"),
        rule(r"<[Pp]assword>([^\s<]{8,500}+)</", any_value, "<password>"),
        rule(r"Bearer ([\w.~+/=-]{20,}+)", random_value, "bearer "),
        rule(_AUTHORIZATION + r"(?i:basic) ([A-Za-z0-9+/=]{12,}+)", any_value, "authorization"),
        rule(_AUTHORIZATION + r"(?:\w{1,20} )?([\w.~+/=-]{12,}+)", random_value, "authorization"),
        rule(_EXTRA_HEADER, random_value, "extraheader"),
        rule(_FLAG, random_value, "--"),
        rule(_USER_FLAG, random_value, "-u"),
        # A hunk or a search hit can show the middle of a key without its markers.
        rule(r"(?:^[-+]?|[ \t:])([A-Za-z0-9+/]{64}(?:[A-Za-z0-9+/]{6})?)\r?$", _is_base64, cues=[_BASE64_CUE]),
        rule(_ASSIGNMENT, _is_assigned_secret, cues=_ASSIGNMENT_CUES),
    ]


def is_placeholder(value: str) -> bool:
    return bool(_PLACEHOLDER.search(value) or _STOCK_PASSWORD.fullmatch(value))


def _is_url_password(match: re.Match[str]) -> bool:
    """One that repeats the user's name, as in `postgres://app:app@db`, is no secret."""
    return not is_placeholder(match[1]) and match[0] != f"://{match[1]}:{match[1]}@"


def _is_base64(match: re.Match[str]) -> bool:
    return all(re.search(kind, match[1]) for kind in ("[a-z]", "[A-Z]", "[0-9]"))


def _is_assigned_secret(match: re.Match[str]) -> bool:
    """A literal, not a name: `token = next_token` is code, and `TOKEN=f3a9c0d1e2` is not."""
    value, before = match[1], match.string[match.start() : match.start(1)]
    if before[-1] in "\"'`" and before.lower().startswith("pass") and "," not in before:
        return not is_placeholder(value) and not _WORDS.fullmatch(value)
    name = _OWNERS.sub("", value)
    is_code = before.endswith(("= ", "> ")) and len(name) < 20 and name.isidentifier()
    is_number = value.replace(".", "").replace("_", "").isdigit()
    return not is_code and not is_number and not _TYPE_NAME.fullmatch(value) and looks_random(value)


def mask_private_keys(text: str) -> tuple[str, int]:
    """The first half of `mask_secrets`. A key spans lines, so this needs the whole text; it is a quick scan."""
    if "PRIVATE KEY" not in text:
        return text, 0
    markers = list(_KEY_MARKER.finditer(text))
    pieces, done, count = [], 0, 0
    for marker, following in zip(markers, [*markers[1:], None], strict=False):
        if marker[1] != "BEGIN":
            continue
        start = marker.end()
        end = min(following.start() if following else len(text), start + _MAX_KEY_CHARS)
        if not _KEY_START.match(text, start, end):
            continue
        if not following or following[1] != "END":
            end = next(_OPEN_KEY.finditer(text, start, end)).end()
        masked = _KEY_MATERIAL.sub(rf"\1{MASK}", text[start:end])
        pieces += [text[done:start], masked]
        done, count = end, count + (masked != text[start:end])
    return "".join([*pieces, text[done:]]), count
