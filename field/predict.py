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

Doubt = Literal["unfamiliar", "unchecked", "close call", "photos disagree"]
DOUBTS: dict[Doubt, str] = {
    "unfamiliar": "This is unlike the photos that the model learnt from.",
    "unchecked": "This model cannot tell whether a photo is of the kind that it learnt from.",
    "close call": "More than one answer fits.",
    "photos disagree": "The photos show different things.",
}


@dataclass(frozen=True)
class Verdict:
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
    file: str
    novelty: float | None


@dataclass(frozen=True)
class Unreadable:
    file: str
    error: str

    def __str__(self) -> str:
        return f"skipped, {self.error}"


def photo_files(paths: Sequence[Path]) -> list[Path]:
    files = [file for path in paths for file in (files_under(path) if path.is_dir() else [path])]
    if not files:
        raise UserError(f"There are no photos in {', '.join(map(str, paths))}.")
    return files


def predict(
    model: OnnxModel, files: Sequence[Path], with_heat: Callable[[Path, np.ndarray], None] | None = None
) -> Iterator[Diagnosis | Unreadable]:
    """One answer for each file, in order."""

    def diagnose(file: Path) -> Diagnosis | Unreadable:
        try:
            outputs = model(decode(file, model.card.preprocessing.image_size))
            if with_heat:
                with_heat(file, outputs.heat)
        except UnreadablePhotoError as error:
            return Unreadable(file=str(file), error=str(error))
        return diagnosis_from(outputs, model.card, str(file))

    return in_parallel(diagnose, files)


def diagnosis_from(outputs: Outputs, card: ModelCard, file: str) -> Diagnosis:
    novelty = float(outputs.novelty) if np.isfinite(outputs.novelty) else None
    doubt = None if outputs.sure else "unchecked" if novelty is None else "unfamiliar" if novelty > 1 else "close call"
    return Diagnosis(**vars(_verdict(outputs.probabilities, card, doubt)), file=file, novelty=novelty)


def combined(diagnoses: Sequence[Diagnosis], card: ModelCard) -> Verdict:
    """One answer for several photos of one plant.

    They are no independent witnesses, so their evidence is averaged and not added up.
    """
    familiar = [one for one in diagnoses if one.doubt != "unfamiliar"]
    evidence = np.log([np.maximum(list(one.probabilities.values()), 1e-12) for one in familiar or diagnoses])
    probabilities = np.exp(log_softmax(evidence.mean(axis=0)))
    if 2 * len(familiar) < len(diagnoses):
        return _verdict(probabilities, card, "unfamiliar")
    if familiar[0].doubt == "unchecked":
        return _verdict(probabilities, card, "unchecked")
    # Two healthy leaves must not outvote a sick one.
    if {one.label for one in diagnoses if one.sure} - {card.classes[probabilities.argmax()]}:
        return _verdict(np.exp(evidence).mean(axis=0), card, "photos disagree")
    return _verdict(probabilities, card, None if probabilities.max() >= card.calibration.sure_above else "close call")


def summary_of(answers: Sequence[Diagnosis | Unreadable]) -> list[str]:
    diagnoses = [one for one in answers if isinstance(one, Diagnosis)]
    counts = Counter(one.label for one in diagnoses if one.sure).most_common()
    counts += [("not sure", sum(not one.sure for one in diagnoses)), ("skipped", len(answers) - len(diagnoses))]
    tally = ", ".join(f"{count:,} {name}" for name, count in counts if count)
    return [f"In all: {tally}.", *filter(None, [drift_notice(np.array([one.novelty or 0 for one in diagnoses]))])]


def table_of(answers: Sequence[Diagnosis | Unreadable], card: ModelCard) -> Iterator[list[str | float]]:
    yield ["file", "label", "confidence", "sure", "doubt", "error", *card.classes]
    for one in answers:
        if isinstance(one, Unreadable):
            yield [one.file, "", "", "no", "", one.error, *[""] * len(card.classes)]
        else:
            shares = [round(share, 4) for share in one.probabilities.values()]
            yield [one.file, one.label, max(shares), "yes" if one.sure else "no", one.doubt or "", "", *shares]


def _verdict(probabilities: np.ndarray, card: ModelCard, doubt: Doubt | None) -> Verdict:
    by_class = dict(zip(card.classes, probabilities.tolist(), strict=True))
    label = card.classes[probabilities.argmax()]
    return Verdict(label, by_class[label], doubt is None, doubt, by_class)
