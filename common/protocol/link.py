"""The transport's protocol, which the server and the farms agree on: addresses, greetings, and the polls of a job.

Flower's stream carries one whole message at a time and is mute while a farm works. So each `fit` becomes a job: the
server hands it over in pieces, polls it, and fetches the result in pieces, all with Flower's `get_properties`. A job is
named by its hash, so either side can pick it up again after a broken connection or a restart.
"""

import re
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field

from ..errors import UserError

PROTOCOL = 8
DEFAULT_PORT = 8080
SMALLEST_PIECE = 16 * 2**10
LARGEST_PIECE = 2**20
LARGEST_JOB = 256 * 2**20

GRPC_OPTIONS = [
    ("grpc.max_receive_message_length", 2 * LARGEST_PIECE),
    # Each side pings the other, and so notices a silent link within a minute.
    ("grpc.keepalive_time_ms", 15_000),
    ("grpc.keepalive_timeout_ms", 40_000),
    ("grpc.http2.ping_timeout_ms", 40_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Greeting(BaseModel):
    """A farm's credentials, sent as gRPC metadata. The server reads them before any message."""

    protocol: int
    secret: str = Field(max_length=100)
    name: str = Field(max_length=100)
    installation: str = Field(max_length=100)
    """A random id, which tells a farm that reconnects from a second machine with the same invitation."""


GREETING_KEY = "farmfed-greeting-bin"


class Poll(BaseModel):
    """The server's message about a job: it brings a piece of the job, and asks for a piece of the result."""

    model_config = ConfigDict(strict=True)

    job: str = Field(pattern=r"^[0-9a-f]{32}$")
    """The job's name, which is the hash of its bytes."""
    size: int = Field(gt=0, le=LARGEST_JOB)
    offset: int = Field(ge=0)
    piece: bytes
    """The job's bytes from `offset`."""
    result_offset: int = Field(ge=0)
    wanted: int = Field(gt=0, le=LARGEST_PIECE)
    """The most bytes of the result to send back, from `result_offset`."""


class JobStatus(BaseModel):
    """A farm's answer to a poll: how much of the job it has, how far it is, and at last a piece of the result."""

    model_config = ConfigDict(strict=True)

    received: int = Field(ge=0)
    """How many of the job's bytes the farm has."""
    progress: float = Field(default=0, ge=0, le=1)
    result: str = ""
    """The hash of the result, once the job is done."""
    size: int = Field(default=0, ge=0)
    """The size of the whole result."""
    piece: bytes = b""


class Address(NamedTuple):
    """A host and a port, which print as HOST:PORT."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def resolve(address: Address) -> list[Address]:
    """Return an address with each of its host's numbers, as the system looks them up, or raise `socket.gaierror`.

    gRPC is given only numbers, since its own resolver asks DNS alone and so misses names such as `coop.local`.
    """
    hosts = []
    for *_, (host, _, *ipv6) in socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM):
        interface = ipv6[1] if ipv6 else 0  # A link-local number needs one.
        hosts.append(f"{host}%{interface}" if interface else str(host))
    return [Address(host, address.port) for host in dict.fromkeys(hosts)]


def parse_address(text: str, default_port: int = DEFAULT_PORT) -> Address:
    """Read HOST or HOST:PORT, also from a URL without a path, or raise `UserError`."""
    try:
        parts = urlsplit(text.strip() if "//" in text else f"//{text.strip()}")
        if parts.hostname and re.fullmatch(r"[\w.:%-]+", parts.hostname) and parts.path in ("", "/"):
            host = parts.hostname.encode("idna").decode()
            return Address(host, default_port if parts.port is None else parts.port)
    except ValueError:
        pass
    raise UserError(f"'{text}' is not an address. Write it as HOST:PORT, such as coop.example.org:{default_port}.")
