"""Diagnosing photos from a model file alone."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ..common.data.images.decode import UnreadablePhotoError, decode
from ..common.data.images.folder import files_under
from ..common.errors import UserError
from ..common.metrics.calibration import log_softmax
from ..common.model.card import ModelCard
from ..common.model.onnx.inference import OnnxModel, Outputs
from ..common.model.ood import drift_notice
from ..common.parallel import in_parallel

Doubt = Literal["unfamiliar", "unchecked", "close call", "photos disagree", "partly unfamiliar"]
DOUBTS: dict[Doubt, str] = {
    "unfamiliar": "This is unlike the photos that the model learnt from.",
    "unchecked": "This model cannot tell whether a photo is of the kind that it learnt from.",
    "close call": "More than one answer fits.",
    "photos disagree": "The photos show different things.",
    "partly unfamiliar": "Some of the photos are unlike those that the model learnt from.",
}


@dataclass(frozen=True)
class Verdict:
    """The predicted class of one or more photos, and whether the model is sure or else why not."""

    label: str
    confidence: float
    sure: bool
    doubt: Doubt | None
    probabilities: dict[str, float]

    def __str__(self) -> str:
        # An unfamiliar photo's best class is noise, and naming it would invite a wrong treatment.
        if self.doubt == "unfamiliar":
            return "not sure, unlike the photos that the model learnt from"
        return f"{'' if self.sure else 'not sure, perhaps '}{self.label} ({min(self.confidence, 0.99):.0%})"


@dataclass(frozen=True)
class Diagnosis(Verdict):
    """The verdict on one photo."""

    file: str
    novelty: float | None
    """The out-of-distribution score, which is above 1 for an unfamiliar photo. None if the model cannot tell."""


@dataclass(frozen=True)
class Unreadable:
    """A file that could not be diagnosed, and why."""

    file: str
    error: str

    def __str__(self) -> str:
        return f"skipped, {self.error}"


def photo_files(paths: Sequence[Path]) -> list[Path]:
    """Expand files and folders into a list of files, or raise a `UserError` if there are none."""
    files = [file for path in paths for file in (files_under(path) if path.is_dir() else [path])]
    if not files:
        raise UserError(f"There are no photos in {', '.join(map(str, paths))}.")
    return files


def predict(
    model: OnnxModel, files: Sequence[Path], on_heat: Callable[[Path, np.ndarray], None] | None = None
) -> Iterator[Diagnosis | Unreadable]:
    """Diagnose files in parallel, and yield one result for each, in order.

    Args:
        model: The photo model.
        files: The photos. One that cannot be decoded yields an `Unreadable`.
        on_heat: Called from a worker thread with each readable file and its heat map.
    """

    def diagnose(file: Path) -> Diagnosis | Unreadable:
        try:
            outputs = model(decode(file, model.card.preprocessing.image_size))
            if on_heat:
                on_heat(file, outputs.heat)
        except UnreadablePhotoError as error:
            return Unreadable(file=str(file), error=str(error))
        return diagnosis_from(outputs, model.card, str(file))

    return in_parallel(diagnose, files)


def diagnosis_from(outputs: Outputs, card: ModelCard, file: str) -> Diagnosis:
    """Turn the model's outputs for one photo into its diagnosis."""
    novelty = float(outputs.novelty) if np.isfinite(outputs.novelty) else None
    doubt: Doubt | None
    if outputs.sure:
        doubt = None
    elif novelty is None:
        doubt = "unchecked"
    else:
        doubt = "unfamiliar" if novelty > 1 else "close call"
    return Diagnosis(**vars(_verdict(outputs.probabilities, card, doubt)), file=file, novelty=novelty)


def combine_diagnoses(diagnoses: Sequence[Diagnosis], card: ModelCard) -> Verdict:
    """Return one verdict for several photos of one plant.

    The photos are not independent, so their log probabilities are averaged and not added up. Healthy leaves must never
    outvote a sick one, and nothing tells which class means healthy. So the verdict is sure only if every photo is
    familiar and backs the same class. Where one does not, each class is weighed by the photo that speaks most for it.
    """
    familiar = [diagnosis for diagnosis in diagnoses if diagnosis.doubt != "unfamiliar"]
    each = np.array([list(diagnosis.probabilities.values()) for diagnosis in familiar or diagnoses])
    pooled = np.exp(log_softmax(np.log(np.maximum(each, 1e-12)).mean(axis=0)))
    strongest = each.max(axis=0) / each.max(axis=0).sum()
    if 2 * len(familiar) < len(diagnoses):
        return _verdict(pooled, card, "unfamiliar")
    if familiar[0].doubt == "unchecked":
        return _verdict(strongest, card, "unchecked")
    if len({diagnosis.label for diagnosis in familiar}) > 1:
        return _verdict(strongest, card, "photos disagree")
    # Such a photo leans to the other classes taken together.
    if any(not diagnosis.sure and diagnosis.confidence <= 0.5 for diagnosis in familiar):
        return _verdict(strongest, card, "close call")
    if len(familiar) < len(diagnoses):
        return _verdict(pooled, card, "partly unfamiliar")
    return _verdict(pooled, card, None if pooled.max() >= card.calibration.sure_above else "close call")


def closing_lines(answers: Sequence[Diagnosis | Unreadable]) -> list[str]:
    """Return closing lines for the user: a count of each answer, and any warning of drift."""
    diagnoses = [answer for answer in answers if isinstance(answer, Diagnosis)]
    counts = Counter(diagnosis.label for diagnosis in diagnoses if diagnosis.sure).most_common()
    counts.append(("not sure", sum(not diagnosis.sure for diagnosis in diagnoses)))
    counts.append(("skipped", len(answers) - len(diagnoses)))
    totals = ", ".join(f"{count:,} {name}" for name, count in counts if count)
    lines = [f"In all: {totals}."]
    if drift := drift_notice(np.array([diagnosis.novelty or 0 for diagnosis in diagnoses])):
        lines.append(drift)
    return lines


def diagnosis_rows(answers: Sequence[Diagnosis | Unreadable], card: ModelCard) -> Iterator[list[str | float]]:
    """Yield the answers as the rows of a spreadsheet, with the header first."""
    yield ["file", "label", "confidence", "sure", "doubt", "error", *card.classes]
    for answer in answers:
        if isinstance(answer, Unreadable):
            yield [answer.file, "", "", "no", "", answer.error, *[""] * len(card.classes)]
        else:
            probabilities = [round(probability, 4) for probability in answer.probabilities.values()]
            sure = "yes" if answer.sure else "no"
            yield [answer.file, answer.label, max(probabilities), sure, answer.doubt or "", "", *probabilities]


def _verdict(probabilities: np.ndarray, card: ModelCard, doubt: Doubt | None) -> Verdict:
    by_class = dict(zip(card.classes, probabilities.tolist(), strict=True))
    label = card.classes[probabilities.argmax()]
    return Verdict(label, by_class[label], doubt is None, doubt, by_class)
