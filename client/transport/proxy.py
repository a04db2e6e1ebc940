"""Decide from `https_proxy` and `no_proxy` whether a farm reaches its server through an HTTP proxy."""

from base64 import b64encode
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # pyright: ignore

from ...common.errors import UserError
from ...common.protocol.link import Address, resolve


class Proxy(NamedTuple):
    """A proxy that opens a tunnel on HTTP's CONNECT, and so never sees inside TLS."""

    address: Address
    headers: dict[str, str]
    """What to send with CONNECT, which is the user's name and password if there are any."""


def proxy_for(server: Address) -> Proxy | None:
    """Return the proxy that leads to `server`, or None to connect directly. Raise `UserError` if it is unusable."""
    settings = getproxies_environment()
    if "https" not in settings or _is_exempt(server, settings) or _is_this_machine(server):
        return None
    return _parsed(settings["https"].strip())


def _is_exempt(server: Address, settings: dict[str, str]) -> bool:
    """Return whether `no_proxy` lists the server, its domain, or a network that holds its number."""
    for entry in settings.get("no", "").split(","):
        with suppress(ValueError):
            if ip_address(server.host) in ip_network(entry.strip(), strict=False):
                return True
    return proxy_bypass_environment(str(server), settings)


def _is_this_machine(server: Address) -> bool:
    try:
        numbers = [ip_address(found.host) for found in resolve(server)]
    except OSError:  # Often only the proxy can look up names.
        return False
    return any(number.is_loopback or number.is_unspecified for number in numbers)


def _parsed(url: str) -> Proxy:
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme == "http" and parts.hostname:
            login = b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}")).decode()
            headers = {"Proxy-Authorization": f"Basic {login}"} if parts.username else {}
            return Proxy(Address(parts.hostname.encode("idna").decode(), parts.port or 80), headers)
    # The message leaves the URL out, since it may hold a password.
    raise UserError(
        "https_proxy does not name a plain HTTP proxy. Write it as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, "
        "or list the server in no_proxy."
    )
