"""Named arrays and their metadata as a safetensors file with a checksum."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError

from ..arrays import Arrays
from ..errors import DamagedError
from .checksum import BLANK_CHECKSUM, require_intact, with_checksum

LENGTH_BYTES = 8


def encode_tensors(arrays: Arrays, metadata: Mapping[str, str] = {}) -> bytes:
    """Return the file's content. Equal arrays and metadata give equal bytes."""
    content = safetensors.numpy.save(arrays, {**metadata, **BLANK_CHECKSUM})
    header, end = _header_of(content)
    # The library orders metadata at random.
    ordered = json.dumps(header, sort_keys=True, separators=(",", ":")).encode().ljust(end - LENGTH_BYTES)
    return with_checksum(b"".join([len(ordered).to_bytes(LENGTH_BYTES, "little"), ordered, memoryview(content)[end:]]))


def decode_tensors(content: bytes) -> tuple[Arrays, dict[str, str]]:
    """Return a file's arrays and metadata. Raises `DamagedError` if it is not whole."""
    require_intact(content)
    try:
        arrays = safetensors.numpy.load(content)
    except (SafetensorError, KeyError) as error:
        raise DamagedError(str(error)) from None
    return arrays, _header_of(content)[0].get("__metadata__", {})


def _header_of(content: bytes) -> tuple[dict[str, Any], int]:
    """Return the parsed header, and where it ends."""
    end = LENGTH_BYTES + int.from_bytes(content[:LENGTH_BYTES], "little")
    return json.loads(content[LENGTH_BYTES:end]), end
