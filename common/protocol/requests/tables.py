"""The sums that agree on a table's columns, and that fit and score its model."""

from pydantic import Field

from ...class_names import MAX_CLASSES
from ...data.tables.schema import FOLDS, MAX_TERMS, Input, Schema
from ...metrics.regression import RANGE_EDGES
from ..request import ModelRequest, Scope, SumRequest
from ..specs import ArraySpec, ArraySpecs, Honest
from .scoring import LOSSES, error_specs, review_specs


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
