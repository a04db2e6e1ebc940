"""The sums that agree on a table's columns, and that fit and score its model."""

from typing import Annotated

from pydantic import Field

from ...class_names import MAX_CLASSES
from ...config.plan import Plan
from ...data.tables.schema import FOLDS, LONGEST_LEVEL, MAX_TERMS, Heading, Input, Schema
from ...metrics.regression import RANGE_EDGES
from ..request import ModelRequest, Scope, SumRequest
from ..specs import ArraySpec, ArraySpecs, Honest
from .scoring import LOSSES, error_specs, review_specs

HASH_BYTES = 4
MOST_PREFIXES = 256


class TableSumRequest(SumRequest):
    """A sum over a farm's rows."""

    sums = "columns' statistics"


class ColumnMomentsRequest(TableSumRequest):
    """For each input, count the rows that have it, and sum its standardised values and their magnitudes or squares.

    Each input's sums are an array of their own, named by its place, so that each is quantized on its own scale.
    """

    kind = "column_moments"

    inputs: tuple[Input, ...] = Field(max_length=2 * MAX_TERMS + 1)
    rows: int = Field(ge=1)
    """Of all farms. The sums are divided by it, to keep them small."""
    squares: bool

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        sums = {str(place): ArraySpec((2,), 1e6, 1e-12) for place in range(len(self.inputs))}
        return sums | {"present": ArraySpec.of_counts((len(self.inputs),), scope.examples, axes=())}


class CategoryRequest(TableSumRequest):
    """One step of the search for the common categories. The reply has an array for each heading."""

    sums = "categories' counts"

    prefixes: dict[Heading, Annotated[list[str], Field(max_length=MOST_PREFIXES)]] = Field(max_length=2 * MAX_TERMS)
    """For each column, how the hashes begin of the categories that are still in the search."""

    @staticmethod
    def array_name(heading: str) -> str:
        """Return the name of a column's array in the reply."""
        return f"of {heading}"


class CategoryCountsRequest(CategoryRequest):
    """For each prefix and each byte that may follow it, count the rows, and give 1 if the farm has any."""

    kind = "category_counts"

    known_bytes: int = Field(ge=0, lt=HASH_BYTES)

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return {
            self.array_name(heading): ArraySpec.of_counts((len(prefixes), 256, 2), scope.examples, axes=(0, 1))
            for heading, prefixes in self.prefixes.items()
        }


class CategoryNamesRequest(CategoryRequest):
    """For each whole hash that the farm has, give a 1 and then the bytes of the category's name."""

    kind = "category_names"

    @classmethod
    def reveals(cls, plan: Plan) -> str:
        listed = f", or on this farm alone for {', '.join(plan.categories)}" if plan.categories else ""
        return f"the categories that have five rows on two farms or more{listed}"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return {
            self.array_name(heading): ArraySpec.of_integers((len(hashes), LONGEST_LEVEL + 1), 256 * scope.farms)
            for heading, hashes in self.prefixes.items()
        }


class LeakageRequest(TableSumRequest):
    """For each input, give the upper triangle of `linear.gram_of` its terms and the target, named by its place.

    In `cells`, count each input's filled cells: in the second place if it repeats the target on this farm, and
    otherwise in the first.
    """

    kind = "leakage"

    table: Schema
    classes: tuple[str, ...] = Field(max_length=MAX_CLASSES)

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        sizes = [1 + column.width + max(len(self.classes), 1) for column in self.table.inputs]
        grams = {
            str(place): ArraySpec((size * (size + 1) // 2,), 4 * scope.examples, 1e-12)
            for place, size in enumerate(sizes)
        }
        return grams | {"cells": ArraySpec.of_counts((len(sizes), 2), scope.examples, axes=(1,))}


class GramRequest(ModelRequest, TableSumRequest):
    """Return the upper triangle of `linear.gram_of` for each fold."""

    kind = "gram"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        size = scope.model(self.model).card.columns.width + 2
        return {"grams": ArraySpec((FOLDS, size * (size + 1) // 2), 4 * scope.examples, 1e-12, honest=Honest.SIMILAR)}


class LogisticSumsRequest(ModelRequest, TableSumRequest):
    """Return `linear.logistic_sums` at the attached `fits`."""

    kind = "logistic_sums"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        fits, outputs, terms = scope.attached["fits"].shape
        size = outputs * terms
        bound = 100 * scope.examples
        return {
            "losses": ArraySpec((fits, 2), bound, 1e-12, honest=LOSSES),
            "gradients": ArraySpec((fits, outputs, terms), bound, 1e-12),
            "hessians": ArraySpec((fits, size * (size + 1) // 2), bound, 1e-12, honest=Honest.SIMILAR),
        }


class TableReviewRequest(ModelRequest, TableSumRequest):
    """Score a table's model beside the farm's own, and count each input's values in bins.

    With attached `fits`, each fold is scored by the fit that left it out. Without, the model scores the first fold.
    """

    kind = "table_review"
    sums = "scores"

    rows: int = Field(ge=1)
    """Of all farms, so that a farm can compare its columns with the others'."""

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        card = scope.model(self.model).card
        rows = scope.examples
        specs = {"ranges": ArraySpec.of_counts((len(card.columns.inputs), len(RANGE_EDGES) - 1), rows, axes=(1,))}
        if classes := len(card.classes):
            return {**specs, **review_specs(classes, rows), "confusion": ArraySpec.of_counts((classes, classes), rows)}
        return {**specs, **error_specs(rows), "comparison": ArraySpec((4,), 1e4 * rows, 1e-9)}
