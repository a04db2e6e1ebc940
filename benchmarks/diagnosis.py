"""A maize model in the field: calibration, "not sure", the int8 file, and the time of `predict` and `check`.

Further options, such as `--recipe quick` or `--backbone mobilenetv2_100`, go to the plan.
"""

from pathlib import Path
from statistics import fmean, median

import numpy as np
from harness import bench, parser, show
from PIL import Image


def draw_nothing(folder: Path) -> Path:
    """Plain colours, and noise from faint to full."""
    folder.mkdir()
    rng = np.random.default_rng(1)
    for number, noise in enumerate([0, 0, 3, 10, 30, 300] * 20):
        pixels = rng.normal(rng.integers(256, size=3), noise, (300, 400, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg")
    return folder


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--run", type=Path, help="a finished maize run, in place of training one")
    arguments, plan_options = options.parse_known_args()
    data = arguments.data
    with bench() as here:
        check = here.timed("farmfed", "check", data / "maize" / "train", home="unused")
        run = arguments.run.resolve() if arguments.run else here.simulate(data / "maize", *plan_options)[1]
        small = here.folder / "int8.onnx"
        here.start("farmfed", "export", run, "--int8", "--out", small).finish()
        others = {
            "beans": data / "beans/test",
            "tomato": data / "tomato/test",
            "blank": draw_nothing(here.folder / "b"),
        }
        for model in (run / "model.onnx", small):
            scores = here.json("evaluate", model, data / "maize" / "test")
            answers = {name: here.json("predict", model, folder) for name, folder in others.items()}
            show(
                model=model.name,
                megabytes=model.stat().st_size / 1e6,
                **{key: scores[key] for key in ("accuracy", "calibration_error", "sure_share", "sure_accuracy")},
                **{f"{name}_not_sure": fmean(not one["sure"] for one in some) for name, some in answers.items()},
            )
        photo = data / "photos" / "same-leaf" / "12-megapixels.jpg"
        seconds = [here.timed("farmfed", "predict", run, photo).seconds for _ in range(5)]
        show(predict_seconds=median(seconds), check_seconds=check.seconds)


if __name__ == "__main__":
    main()
