"""The search for the classes and categories that are common, which tells nothing of the rare ones or of who has which.

A name's hash is salted with the group secret, so the server cannot test a guess at it. Digit by digit, the server finds
the hashes with enough examples behind them, and learns no count on the way.
"""

from typing import Annotated

from pydantic import Field

from ...class_names import LONGEST_NAME, MAX_CLASSES, ClassName
from ...config.plan import Plan
from ...data.tables.schema import LONGEST_LEVEL, MAX_TERMS
from ...limits import MIN_GROUP_SIZE
from ...secagg.blinding import PRIME, spelling_width
from ..request import Scope, SumRequest
from ..specs import ArraySpec, ArraySpecs

HASH_DIGITS = 8
MOST_PREFIXES = 1024
"""That the search follows for one source. A short one may owe its size to many rare names."""

# The sources of names. A column of a table is `COLUMN` and then its heading.
CLASSES = "classes"
"""In the form in which they are compared."""
SPELLINGS = "spellings"
"""The classes again, as the farms write them."""
COLUMN = "column "


def longest_in(source: str) -> int:
    """Return the most bytes of a name from this source."""
    return LONGEST_LEVEL if source.startswith(COLUMN) else 4 * LONGEST_NAME


class NamesRequest(SumRequest):
    """One step of the search. The reply has an array for each source."""

    sums = "counts"
    contributes = False

    prefixes: dict[str, Annotated[list[str], Field(min_length=1, max_length=16 * MOST_PREFIXES)]] = Field(
        max_length=2 * MAX_TERMS
    )
    """For each source, how the hashes begin that are still in the search. They are all of one length."""
    classes: tuple[ClassName, ...] = Field(default=(), max_length=MAX_CLASSES)
    """If given, no other class is searched for."""


class NameTestsRequest(NamesRequest):
    """Return `Blinder.threshold_part` of the examples behind each prefix."""

    kind = "name_tests"

    branches: bool
    """Test each prefix with each hexadecimal digit after it, and not the prefix itself."""

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return {
            source: _residues((len(prefixes) * (16 if self.branches else 1), MIN_GROUP_SIZE), scope)
            for source, prefixes in self.prefixes.items()
        }


class NameSizesRequest(NamesRequest):
    """Count the examples behind each prefix, so that the commonest can be kept where there are too many."""

    kind = "name_sizes"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return {source: ArraySpec((len(ones),), 2 * scope.examples, 1e-3) for source, ones in self.prefixes.items()}


class NameSpellingRequest(NamesRequest):
    """Return `Blinder.spelling_part` of the name behind each whole hash.

    The totals of the same hashes' tests are attached, and prove to a farm that each name is common.
    """

    kind = "name_spelling"

    @classmethod
    def reveals(cls, plan: Plan) -> str:
        classes = f"the names of the classes that have five {plan.noun}s among all farms"
        if not plan.target:
            return classes
        listed = f", or on one farm for {', '.join(plan.categories)}" if plan.categories else ""
        return f"{classes}, and of the categories that have five rows on two farms or more{listed}"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return {
            source: _residues((len(hashes), spelling_width(longest_in(source))), scope)
            for source, hashes in self.prefixes.items()
        }


def _residues(shape: tuple[int, ...], scope: Scope) -> ArraySpec:
    return ArraySpec.of_integers(shape, PRIME * scope.farms)
