"""Compute the products of all parties' columns, with no column sent in the clear."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, combinations

import numpy as np

from ..common.io.console import progress
from . import requests
from .block import ColumnBlock
from .encryption import KeyHolder, keys_at_once
from .keys import PsiClient
from .links import PartnerLink


def common_keys(psi_client: PsiClient, link: PartnerLink, key_columns: int) -> set[str]:
    """Return the farm's keys that this partner has too, by private set intersection.

    Args:
        psi_client: Holds the farm's keys.
        link: Reaches the partner.
        key_columns: How many columns make a key. The partner checks that against its own.
    """
    setup, response = link.ask(requests.IntersectionRequest(key_columns=key_columns), [psi_client.request])
    return psi_client.intersection(setup, response)


def joint_gram(
    block: ColumnBlock, counts: Mapping[str, int], links: Sequence[PartnerLink]
) -> tuple[np.ndarray, list[slice]]:
    """Compute the Gram matrix of all parties' columns.

    Args:
        block: The farm's columns.
        counts: The common keys, in the block's order, each with its number of rows.
        links: Reach the partners.

    Returns:
        The matrix, in which the farm's columns come first, and the slice that each partner's columns take in it.
    """
    grams = [
        link.request_arrays(requests.OwnGramRequest(), [json.dumps(counts).encode()])["gram"][1:, 1:] for link in links
    ]
    ends = list(accumulate(map(len, grams), initial=block.width))
    places = list(map(slice, ends, ends[1:]))
    gram = np.zeros((ends[-1], ends[-1]))
    key_holder = KeyHolder()
    sums = block.sums_by_key()
    farm_place = slice(0, block.width)
    gram[farm_place, farm_place] = block.gram()

    def encrypt_at_farm(start: int) -> list[bytes]:
        return [key_holder.public_key, *key_holder.encrypt(sums[start:][: keys_at_once(block.width)])]

    def encrypt_at_partner(link: PartnerLink, start: int) -> list[bytes]:
        return link.ask(requests.EncryptedColumnsRequest(start=start))

    for link, place, partner_gram in zip(links, places, grams, strict=True):
        gram[place, place] = partner_gram
        products = _encrypted_products(encrypt_at_farm, block.width, link, len(counts))
        gram[farm_place, place] = key_holder.decrypt(products, block.width) * block.step**2
    # Between two partners, the farm only relays ciphertexts and is told the products.
    for (encrypting, rows), (multiplying, columns) in combinations(zip(links, places, strict=True), 2):
        width = 1 + rows.stop - rows.start  # With the partner's column of ones.
        products = _encrypted_products(partial(encrypt_at_partner, encrypting), width, multiplying, len(counts))
        decrypted = encrypting.request_arrays(requests.DecryptedProductsRequest(), products)["products"]
        gram[rows, columns] = decrypted[1:] * block.step**2
    return np.triu(gram) + np.triu(gram, 1).T, places


def _encrypted_products(encrypt: Callable[[int], list[bytes]], width: int, link: PartnerLink, keys: int) -> list[bytes]:
    """Have a partner multiply its columns with another party's encrypted ones, and return the encrypted products.

    Args:
        encrypt: Gives the other party's public key, and its ciphertexts for the batch of keys that starts there.
        width: The number of encrypted columns.
        link: Reaches the partner that multiplies.
        keys: The number of common keys.
    """
    products = []
    with progress(f"Multiplying under encryption with {link.name}") as on_progress:
        for start in range(0, keys, keys_at_once(width)):
            on_progress(start / keys)
            products = link.ask(requests.EncryptedProductsRequest(start=start, width=width), encrypt(start))
    return products
