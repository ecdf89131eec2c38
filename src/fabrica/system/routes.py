"""How to reach a URL: which proxy to go through, and which authorities to trust."""

import binascii
import os
import ssl
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import quote, unquote, urlsplit

from fabrica.core.errors import ConfigurationError

_CA_VARIABLES = ("SSL_CERT_FILE", "CODEX_CA_CERTIFICATE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_DEFAULT_PORTS = {"http": 80, "https": 443, "socks4": 1080, "socks5": 1080, "socks5h": 1080}


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    target: str = field(compare=False, repr=False)  # path and query; addresses of one origin are equal
    login: tuple[str, str] | None = field(compare=False, repr=False)

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.host_and_port.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def proxy_headers(self) -> dict[str, str]:
        if self.login is None:
            return {}
        secret = binascii.b2a_base64(":".join(self.login).encode(), newline=False).decode()
        return {"proxy-authorization": f"Basic {secret}"}


@lru_cache(maxsize=256)
def parse_url(url: str, name: str = "The base URL", schemes: tuple[str, ...] = ("http", "https")) -> Address:
    try:
        parts = urlsplit(url)
        if parts.scheme not in schemes or not parts.hostname:
            raise ValueError
        host = parts.hostname if parts.hostname.isascii() else parts.hostname.encode("idna").decode()
        target = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), safe="%/:=&?~+!$,;@()*")
        login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        return Address(parts.scheme, host, parts.port or _DEFAULT_PORTS[parts.scheme], target, login)
    except ValueError:
        forms = " or ".join(f"{scheme}://" for scheme in schemes)
        raise ConfigurationError(f"{name} is not a valid URL. It must start with {forms} and name a host.") from None


def proxy_for(address: Address) -> Address | None:
    """Loopback is always direct: a proxy could not reach it, and would see a plain-HTTP token."""
    if address.is_loopback or not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib import request

    proxies = request.getproxies_environment()
    kind = address.scheme if address.scheme in proxies else "all"
    if kind not in proxies or request.proxy_bypass_environment(address.host_and_port):  # type: ignore[attr-defined]
        return None
    url = proxies[kind]
    return parse_url(url if "://" in url else f"http://{url}", f"{kind.upper()}_PROXY", tuple(_DEFAULT_PORTS))


def tls_context() -> ssl.SSLContext:
    return _tls_context(tuple(os.environ.get(name) for name in _CA_VARIABLES), os.environ.get("SSL_CERT_DIR"))


@lru_cache(maxsize=4)  # loading a CA bundle costs as much as a hundred requests
def _tls_context(bundles: tuple[str | None, ...], _folder: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    system = ssl.get_default_verify_paths()
    if not system.cafile and not (system.capath and os.listdir(system.capath)):
        import certifi

        context.load_verify_locations(certifi.where())
    for bundle, variable in dict(zip(bundles, _CA_VARIABLES, strict=True)).items():
        if bundle and bundle != system.cafile:
            try:
                context.load_verify_locations(bundle)
            except OSError:
                raise ConfigurationError(f"{variable} names {bundle}, which is not a readable PEM file.") from None
    return context
