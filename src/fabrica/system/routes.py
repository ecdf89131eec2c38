"""The one proxy and trust policy, for everything that Fabrica connects to.

A client other than `system.http` follows it by taking `proxy_for(parse_url(url))`, and `tls_context()` or, if it has
a TLS stack of its own, `authorities_pem()`.
"""

import errno
import os
import ssl
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from glob import iglob
from ipaddress import ip_address, ip_network
from urllib.parse import quote, unquote, urlsplit

from fabrica.core.errors import ConfigurationError, ModelError

_CA_VARIABLES = ("SSL_CERT_FILE", "CODEX_CA_CERTIFICATE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_Bundles = tuple[tuple[str, str], ...]  # a variable, and the file that it names
_DEFAULT_PORTS = {"http": 80, "https": 443, "socks4": 1080, "socks5": 1080, "socks5h": 1080}


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    target: str = field(compare=False, repr=False)  # path and query; addresses of one origin are equal
    login: tuple[str, str] | None = field(repr=False)  # only of a proxy

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.host_and_port.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    @cached_property
    def url(self) -> str:
        """Never show it: it holds the query and the login."""
        login = ":".join(quote(part, safe="") for part in self.login) + "@" if self.login else ""
        return f"{self.scheme}://{login}{self.host_and_port}{self.target}"

    @cached_property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


@lru_cache(maxsize=256)
def parse_url(url: str, name: str = "The base URL", *, of_proxy: bool = False) -> Address:
    schemes = tuple(_DEFAULT_PORTS) if of_proxy else ("http", "https")
    try:
        parts = urlsplit(url)
        if parts.scheme not in schemes or not parts.hostname:
            raise ValueError
        host = parts.hostname if parts.hostname.isascii() else parts.hostname.encode("idna").decode()
        target = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), safe="%/:=&?~+!$,;@()*")
        login = (unquote(parts.username), unquote(parts.password or "")) if parts.username and of_proxy else None
        return Address(parts.scheme, host, parts.port or _DEFAULT_PORTS[parts.scheme], target, login)
    except ValueError:
        forms = " or ".join(f"{scheme}://" for scheme in schemes)
        message = f"{name} is not a valid URL. It must start with {forms} and name a host."
        if of_proxy and "@" in url:
            message += " Percent-encode any /, # or ? in its password."
        raise ConfigurationError(message) from None


def proxy_for(address: Address) -> Address | None:
    """Loopback is always direct: a proxy could not reach it, and would see a plain-HTTP token."""
    if address.is_loopback:
        return None
    from urllib.request import getproxies_environment

    proxies = getproxies_environment()
    kind = address.scheme if address.scheme in proxies else "all"
    exceptions = proxies.get("no", "").lower().replace(",", " ").split()
    if kind not in proxies or any(_covers(entry, address) for entry in exceptions):
        return None
    url = proxies[kind].replace("socks://", "socks5://")  # as desktop proxy settings write it
    return parse_url(url if "://" in url else f"http://{url}", f"{kind.upper()}_PROXY", of_proxy=True)


def _covers(entry: str, address: Address) -> bool:
    """An entry of NO_PROXY is `*`, an IP address or network, or a domain with those below it, and perhaps a port."""
    with suppress(ValueError):
        return ip_address(address.host) in ip_network(entry.strip("[]"), strict=False)
    domain = "." + entry.lstrip("*.")
    return entry == "*" or any(f".{name}".endswith(domain) for name in (address.host, address.host_and_port))


def tls_context() -> ssl.SSLContext:
    """Trusts the operating system's authorities, and those that the environment names. Do not change it."""
    return _tls_context(_named_bundles(), os.environ.get("SSL_CERT_DIR"))


def authorities_pem() -> bytes | None:
    """The trusted authorities that are in files, or None if the environment adds none to the system's."""
    bundles = _named_bundles()
    if not bundles:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    _load_bundles(context, bundles, with_system=True)
    return "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True))).encode()


def _named_bundles() -> _Bundles:
    return tuple((variable, path) for variable in _CA_VARIABLES if (path := os.environ.get(variable)))


@lru_cache(maxsize=4)  # loading a CA bundle costs as much as a hundred requests
def _tls_context(bundles: _Bundles, folder: str | None) -> ssl.SSLContext:
    system = ssl.get_default_verify_paths()
    has_folder = any(iglob(f"{system.openssl_capath}/*.0"))  # OpenSSL reads from it only what a chain needs
    if sys.platform == "linux" and (has_folder or os.path.isfile(system.openssl_cafile)):
        # OpenSSL's store is the system's, and truststore would load it again for each connection.
        # Not `create_default_context`: from Python 3.13 on, it refuses company authorities that curl accepts.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(["http/1.1"])
    context.load_verify_locations(capath=os.pathsep.join(filter(None, [system.openssl_capath, folder])))
    _load_bundles(context, bundles, with_system=not (has_folder and "SSL_CERT_FILE" in dict(bundles)))
    return context


def _load_bundles(context: ssl.SSLContext, bundles: _Bundles, *, with_system: bool) -> None:
    named = {os.path.realpath(path): variable for variable, path in bundles}
    system = [os.path.realpath(ssl.get_default_verify_paths().openssl_cafile)] if with_system else []
    for path in {*system, *named}:
        try:
            context.load_verify_locations(path)
        except OSError as error:
            check_open_files(error)
            if path in named:
                raise ConfigurationError(f"{named[path]} names {path}, which is not a readable PEM file.") from None


def check_open_files(error: BaseException | None) -> None:
    """If `error` says that the process is out of file descriptors, raise a failure that names the limit."""
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        message = f"This process has reached its limit of {os.sysconf('SC_OPEN_MAX')} open files."
        advice = "Raise it with `ulimit -n`, or run fewer agents at once."
        raise ModelError(f"{message} {advice}", code="too_many_open_files", retryable=True) from None
