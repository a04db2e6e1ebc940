"""Serving the diagnosis page: on loopback, or on the farm's network behind a private link."""

import io
import ipaddress
import secrets
import socket
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import psutil
import segno
import uvicorn

from ..common.errors import UserError
from ..common.io.console import say
from ..common.io.files import data_folder
from ..common.io.private_file import PrivateFile, load_private_file
from ..common.model.file import model_file
from ..common.model.onnx.inference import OnnxModel, load_onnx_model
from ..common.protocol.link import Address
from .page import application

MOST_CONNECTIONS = 64


class _PageKey(PrivateFile):
    key: str


def serve(path: Path, address: Address, *, new_link: bool = False) -> None:
    """Print the diagnosis page's link, and serve the page until interrupted.

    Args:
        path: The model's file or folder. A new model there is used from the next photo on.
        address: Where to listen. On any but a loopback address, the link holds a secret key.
        new_link: Replace that key, so that earlier links stop working.
    """
    current_model = _following(path)
    current_model()  # A wrong path is reported before the link.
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
            links = [f"http://{Address(ip, port)}/{key}/" for ip in _reachable_at(host)]
            print(*links, sep="\n", flush=True)
            say(
                *_qr_code(links[0]),
                "Scan this with a phone on the same network. Whoever has the link can use the page.",
            )
        app = application(current_model, key=key, host=host)
        # Without an access log, which would record the link.
        config = uvicorn.Config(app, log_level="error", limit_concurrency=MOST_CONNECTIONS, timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])


def _following(path: Path) -> Callable[[], OnnxModel]:
    """Return a function that gives the model at `path`, which it loads again whenever the file has changed."""
    lock = threading.Lock()
    load = lru_cache(maxsize=1)(lambda *version: load_onnx_model(path))

    def current_model() -> OnnxModel:
        with lock:
            stat = model_file(path).stat()
            return load(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    return current_model


def _private_key(afresh: bool) -> str:
    """Return the private link's key. It is kept on disk, so that phones' bookmarks outlive a restart."""
    path = data_folder() / "page-key.json"
    if afresh or not path.exists():
        _PageKey(key=secrets.token_urlsafe(16)).save(path)
    return load_private_file(_PageKey, path).key


def _reachable_at(host: str) -> list[str]:
    """Return the addresses at which a listener on `host` can be reached, the likeliest first.

    Farm routers use 192.168, and Docker and VPNs the other private ranges.
    """
    if not ipaddress.ip_address(host).is_unspecified:
        return [host]
    running = {name for name, state in psutil.net_if_stats().items() if state.isup}
    entries = [entry for name, interface in psutil.net_if_addrs().items() if name in running for entry in interface]
    addresses = [ipaddress.ip_address(entry.address) for entry in entries if entry.family == socket.AF_INET]
    addresses.sort(key=lambda ip: (ip.is_link_local, not str(ip).startswith("192.168."), str(ip).startswith("172.")))
    return [str(ip) for ip in addresses if not ip.is_loopback] or ["127.0.0.1"]


def _qr_code(link: str) -> list[str]:
    drawn = io.StringIO()
    segno.make_qr(link).terminal(drawn, border=2, compact=True)
    return drawn.getvalue().splitlines()
