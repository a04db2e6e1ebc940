"""A second season with new classes, one in which a class's only farm has left, and `adapt` to another camera.

Further options, such as `--recipe quick`, go to the plan.
"""

from pathlib import Path
from statistics import fmean

import numpy as np
from harness import Bench, bench, labelled, parser, show
from PIL import Image, ImageFilter

Rows = list[tuple[Path, str]]


def recall(here: Bench, model: object, test: Rows, classes: list[str]) -> float:
    rows = [row for row in test if row[1] in classes]
    answers = here.json("predict", model, *(path for path, _ in rows))
    return fmean(answer["label"] == label for answer, (_, label) in zip(answers, rows, strict=True))


def through_another_camera(rows: Rows, folder: Path) -> Rows:
    """Softer, with a warm cast."""
    folder.mkdir()
    for number, (path, _) in enumerate(rows):
        pixels = np.asarray(Image.open(path).convert("RGB").filter(ImageFilter.GaussianBlur(1.5))) * [1, 0.85, 0.6]
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.jpg", quality=60)
    return [(folder / f"{number}.jpg", label) for number, (_, label) in enumerate(rows)]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--crop", default="tomato")
    arguments, plan_options = options.parse_known_args()
    train, test = (labelled(arguments.data / arguments.crop / part) for part in ("train", "test"))
    classes = sorted({label for _, label in train})
    old = classes[:-2]
    new = classes[-2:]
    with bench() as here:

        def season(name: str, held: list[str], *more: object) -> str:
            data = here.manifest(name, [row for row in train if row[1] in held])
            command = here.start("farmfed", "simulate", "--data", data, *more, *plan_options)
            run = command.finish()
            groups = {"old": old, "first_old": old[:1], "new": new}
            show(season=name, seconds=command.seconds, **{k: recall(here, run, test, v) for k, v in groups.items()})
            return run

        first = season("first", old, "--farms", 8)
        season("two more classes", classes, "--start-from", first)
        season("and the first old one's farm has left", classes[1:], "--start-from", first)

        held = old[: len(old) // 2]
        unseen = old[len(old) // 2 :]
        own = through_another_camera([row for row in train if row[1] in held][::4], here.folder / "own")
        theirs = through_another_camera(test, here.folder / "theirs")
        result = here.json("adapt", first, here.manifest("own", own))
        show(adapt_photos=len(own), **{f"held_out_{when}": result[when]["accuracy"] for when in ("before", "after")})
        for name, model in (("shared", first), ("adapted", result["out"])):
            show(
                model=name,
                held=recall(here, model, theirs, held),
                unseen=recall(here, model, theirs, unseen),
                held_first_camera=recall(here, model, test, held),
                unseen_first_camera=recall(here, model, test, unseen),
            )


if __name__ == "__main__":
    main()
