"""Authentication by bearer key or, if no key is required, by loopback address and Origin."""

import re
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.types import Scope

from overflight.api.error_handlers import HttpError
from overflight.errors import Message
from overflight.storage.api_keys import Caller, hash_key

ASSETS_PATH = "/assets"
_HEALTH_PATHS = [
    f"{prefix}/health/{probe}" for prefix in ("", "/v2") for probe in ("live", "ready")
]
PUBLIC_PATHS = frozenset({"/", "/docs", "/openapi.json", *_HEALTH_PATHS})
ANONYMOUS = Caller(None, "predict")
_LOCAL_USER = Caller(None, "admin")
# RFC 7239, RFC 9110 and RFC 8586, then the conventions of common proxies, tunnels and CDNs.
_PROXY_HEADER = re.compile(
    rb"via|cdn-loop|(.*-)?forwarded(-.*)?|.*(real|client|connecting|originating|remote)-?ip(v6)?"
    rb"|x-remote-(addr|user)|x-(original|envoy|proxy|arr|azure|auth-request)-.*|x-(varnish|scheme)"
    rb"|(cf|cloudfront|tailscale)-.*|front-end-https"
)
_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_ADD_KEY = "Add a key with `overflight keys add NAME`, and send it as Authorization: Bearer KEY."
NO_ACTIVE_KEY = (
    "A key is required, but none is active. Create one with `overflight keys add`, or allow "
    "keyless access on the loopback address with `overflight keys reopen`."
)
_NGINX_EVIDENCE = Message(
    "nginx_request", "this one uses HTTP/1.0 with Connection: close, as nginx does"
)


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def authenticate_request(
    scope: Scope, headers: dict[bytes, bytes], callers: dict[str, Caller] | None, is_public: bool
) -> Caller:
    """Return the caller. `callers` is None if the database requires no key.

    `is_public` says that the server listens on more than the loopback address.
    """
    path = scope["path"]
    is_public_path = path in PUBLIC_PATHS or path.startswith(f"{ASSETS_PATH}/")
    if callers is None and not is_public:
        _require_local_client(scope, headers, is_public_path)
        return _LOCAL_USER
    if is_public_path:
        return ANONYMOUS
    if not callers:
        raise HttpError(401, "no_active_key", NO_ACTIVE_KEY, _CHALLENGE)
    scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
    # Keys are looked up by digest, so the timing reveals nothing about them.
    if scheme.lower() == b"bearer" and (caller := callers.get(hash_key(key.strip()))):
        return caller
    template = "Send a valid key, as Authorization: Bearer KEY."
    raise HttpError(401, "invalid_key", template, _CHALLENGE)


def _require_local_client(scope: Scope, headers: dict[bytes, bytes], is_public_path: bool) -> None:
    """A page on another site can reach this port by name (DNS rebinding) or directly."""
    if evidence := _find_proxy_evidence(scope, headers):
        template = "With no API keys set, requests through a proxy are rejected ({evidence}). "
        raise HttpError(403, "proxy_requires_key", template + _ADD_KEY, evidence=evidence)
    host = headers.get(b"host", b"")
    address, _ = scope.get("server") or ("", 0)
    if not is_loopback(address) or not _is_loopback_header(host):
        template = "With no API keys set, Host must be localhost or 127.0.0.1. "
        raise HttpError(403, "host_requires_key", template + _ADD_KEY)
    origin = scope["scheme"].encode() + b"://" + host
    is_cross_origin = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
    if headers.get(b"origin", origin) != origin or (is_cross_origin and not is_public_path):
        template = "With no API keys set, pages of another Origin are rejected."
        raise HttpError(403, "origin_requires_key", template)


def _find_proxy_evidence(scope: Scope, headers: dict[bytes, bytes]) -> Message | None:
    """Describe what shows that a proxy relayed the request, or return None.

    The peer's address is no evidence: a proxy on this machine connects from the loopback address.
    """
    if name := next(filter(_is_proxy_header, headers), None):
        header = name[:80].decode("latin-1")
        return Message("proxy_header", "this one has the header {header}", header=header)
    # With its default settings nginx adds no header, and it rewrites Host to the loopback address.
    # Health checkers such as HAProxy's and Nagios's send the same request.
    matches_nginx = scope["http_version"] == "1.0" and headers.get(b"connection") == b"close"
    if matches_nginx and scope["path"] not in _HEALTH_PATHS:
        return _NGINX_EVIDENCE
    return None


@lru_cache(256)
def _is_proxy_header(name: bytes) -> bool:
    return _PROXY_HEADER.fullmatch(name.replace(b"_", b"-")) is not None


@lru_cache(64)
def _is_loopback_header(host: bytes) -> bool:
    try:
        return b"@" not in host and is_loopback(urlsplit(f"//{host.decode()}").hostname or "")
    except ValueError:
        return False
