"""Serving the diagnosis page: on loopback, or on the farm's network behind a private link."""

import io
import ipaddress
import secrets
import socket

import psutil
import segno
import uvicorn

from ..common.errors import UserError
from ..common.io.console import say
from ..common.io.files import data_home
from ..common.io.private_file import PrivateFile, load_private_file
from ..common.model.onnx.inference import OnnxModel
from ..common.protocol.link import Address
from .page import application

MOST_CONNECTIONS = 64


class _PageKey(PrivateFile):
    key: str


def serve(model: OnnxModel, address: Address, *, new_link: bool = False) -> None:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        listener = socket.create_server(address, family=family, dualstack_ipv6=address.host == "::")
    except OSError as error:
        raise UserError(f"Cannot listen on {address}: {error.strerror}. Choose another with --listen.") from None
    with listener:
        host, port = listener.getsockname()[:2]
        if ipaddress.ip_address(host).is_loopback:
            key = None
            print(f"http://{Address(host, port)}/", flush=True)
            say("Open that in this computer's browser. For phones on the farm's network, add --network.")
        else:
            key = _private_key(new_link)
            links = [f"http://{Address(one, port)}/{key}/" for one in _reachable_at(host)]
            print(*links, sep="\n", flush=True)
            say(
                *_qr_code(links[0]),
                "Scan this with a phone on the same network. Whoever has the link can use the page.",
            )
        app = application(model, key=key, host=host)
        # Without an access log, which would record the link.
        config = uvicorn.Config(app, log_level="error", limit_concurrency=MOST_CONNECTIONS, timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])


def _private_key(afresh: bool) -> str:
    """Kept, so that phones' bookmarks outlive a restart."""
    path = data_home() / "page-key.json"
    if afresh or not path.exists():
        _PageKey(key=secrets.token_urlsafe(16)).save(path)
    return load_private_file(_PageKey, path).key


def _reachable_at(host: str) -> list[str]:
    """Likeliest first: farm routers use 192.168, and Docker and VPNs the other private ranges."""
    if not ipaddress.ip_address(host).is_unspecified:
        return [host]
    running = {name for name, state in psutil.net_if_stats().items() if state.isup}
    cards = [one for name, card in psutil.net_if_addrs().items() if name in running for one in card]
    found = [ipaddress.ip_address(one.address) for one in cards if one.family == socket.AF_INET]
    found.sort(key=lambda one: (one.is_link_local, not str(one).startswith("192.168."), str(one).startswith("172.")))
    return [str(one) for one in found if not one.is_loopback] or ["127.0.0.1"]


def _qr_code(link: str) -> list[str]:
    segno.make_qr(link).terminal(drawn := io.StringIO(), border=2, compact=True)
    return drawn.getvalue().splitlines()
