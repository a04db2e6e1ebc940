"""What both ends of a link agree on.

Flower's stream carries one whole message at a time and is mute while a farm works. So each `fit` becomes a job: the
server hands it over in pieces, polls it, and fetches the result in pieces, all with Flower's `get_properties`.
A job is named by its hash, so either side can pick it up again after a broken link or a restart.
"""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field

from ..errors import UserError

PROTOCOL = 5
DEFAULT_PORT = 8080
SMALLEST_PIECE, LARGEST_PIECE = 16 * 2**10, 2**20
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
    """A farm's gRPC metadata. The server reads it before any message."""

    protocol: int
    secret: str = Field(max_length=100)
    name: str = Field(max_length=100)
    installation: str = Field(max_length=100)


GREETING_KEY = "farmfed-greeting-bin"


class Poll(BaseModel):
    """From the server: the job's bytes from `offset`, and a wish for the result's from `result_offset`."""

    model_config = ConfigDict(strict=True)

    job: str = Field(pattern=r"^[0-9a-f]{32}$")
    size: int = Field(gt=0, le=LARGEST_JOB)
    offset: int = Field(ge=0)
    piece: bytes
    result_offset: int = Field(ge=0)
    wanted: int = Field(gt=0, le=LARGEST_PIECE)


class JobStatus(BaseModel):
    """From the farm: how much of the job it has, how far it is, and then the result's name and a piece of it."""

    model_config = ConfigDict(strict=True)

    received: int = Field(ge=0)
    progress: float = Field(default=0, ge=0, le=1)
    result: str = ""
    size: int = Field(default=0, ge=0)
    piece: bytes = b""


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str, default_port: int = DEFAULT_PORT) -> Address:
    try:
        parts = urlsplit(text.strip() if "//" in text else f"//{text.strip()}")
        if parts.hostname and re.fullmatch(r"[\w.:%-]+", parts.hostname) and parts.path in ("", "/"):
            host = parts.hostname.encode("idna").decode()
            return Address(host, default_port if parts.port is None else parts.port)
    except ValueError:
        pass
    raise UserError(f"'{text}' is not an address. Write it as HOST:PORT, such as coop.example.org:{default_port}.")
