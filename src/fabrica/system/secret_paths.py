"""Which files hold secrets: those with a well-known name, and the places where logins and transcripts are kept."""

import os
import re
from pathlib import Path

from fabrica.system import paths
from fabrica.system.settings import Settings

_STAGE = r"(?:prod|production|stage|staging|dev|development|test|qa|local|live)"
_SECRET_NAME = rf"""
    \.env (?:[._-].*)? | \.envrc | \.dev\.vars (?:\..*)? | \.flaskenv
  | [._]netrc | \.npmrc | \.pypirc | \.pgpass | \.htpasswd | \.git-credentials | \.s3cfg | \.vault[-_]token
  | id_(?:rsa|dsa|ecdsa|ed25519) (?:[_-][^.]*)? | ssh_host_[^.]*_key | kubeconfig | \.?credentials
  | (?:client_secrets?|service[-_]?account) .* \.json
  | (?:[^.]*+\.|{_STAGE}[_-])? (?:credentials|secrets?)
    (?: \.[^.]++ | [_-](?:{_STAGE}|old|bak|backup|copy|orig) | (?:\ -)?\ copy | \ ?\(?\d++\)? ){{0,2}}
    \. (?:json|ya?ml|toml|ini|txt|properties)
  | .* \. (?:env|pem|key|p8|p12|pfx|jks|keystore|ppk|kdbx|keytab|tfvars|tfvars\.json|tfstate)
  | .* \. (?:pem|key|p8|ppk) \.txt
"""
# What editors, merge tools and people add to the name of a copy.
_COPY = r"(?: ~ | \# | [._ -] (?:bak|backup|old|orig|save|sw[op]|te?mp|copy|rej) \d*+ | [.~ -] \d++ | \ \(\d++\) ){0,5}"
_SECRET_FILE = re.compile(rf"(?isx) (?:[.\#]|\.\#|copy\ of\ )?? (?:{_SECRET_NAME}) {_COPY}")
_SECRET_PLACE = re.compile(
    rf"""(?ix) / \. (?: (?:ssh|gnupg|aws)/
      | (?:codex/auth\.json|docker/config\.json|kube/config|config/gh/hosts\.yml|config/fabrica/config\.toml) {_COPY}\Z
    ) | /fabrica/chatgpt/login\.json {_COPY}\Z"""
)
_NOT_SECRET = re.compile(
    rf"""(?ix) [._-] (?:example|sample|template|dist|pub) {_COPY}\Z
    | (?:^|[/.]) (?:example|sample|template|schema) \. (?:secrets?\.|credentials\.)? (?:json|ya?ml|toml|ini)\Z"""
)
_logins_in_use: set[Path] = set()


def is_secret_file(path: str) -> bool:
    """By its name alone."""
    if _SECRET_FILE.fullmatch(path.rpartition("/")[2]) or _SECRET_PLACE.search(f"/{path}"):
        return not is_template(path)
    return False


def is_template(path: str) -> bool:
    """Whether the name says that the file is for sharing, as `.env.example` does."""
    return bool(_NOT_SECRET.search(path))


def note_login_file(path: Path) -> None:
    """Withhold a login that no setting names, such as the `auth_file` of a model, from every tool of this process."""
    if path != paths.codex_home() / "auth.json":
        _logins_in_use.add(path.absolute())


def login_paths(settings: Settings) -> list[Path]:
    """The login files and the folders of our own, resolved. No setting opens these."""
    found = [home / "auth.json" for home in _codex_homes()]
    found += [paths.chatgpt_dir(), paths.chatgpt_dir() / "login.json", paths.mcp_logins_dir(), *_logins_in_use]
    if settings.codex_auth_file:
        found.append(Path(settings.codex_auth_file))
    return _resolved(found)


def private_paths(settings: Settings) -> list[Path]:
    """Where credentials and transcripts are. No grant opens these."""
    return _resolved([*_codex_homes(), paths.config_dir(), paths.data_dir(), *login_paths(settings)])


def _codex_homes() -> list[Path]:
    return [paths.codex_home(), Path("~/.codex")]


def _resolved(found: list[Path]) -> list[Path]:
    return list(dict.fromkeys(Path(os.path.realpath(os.path.expanduser(path))) for path in found))
