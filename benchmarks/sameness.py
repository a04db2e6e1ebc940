"""On real photos, `quick` ignores how they are spread, and real processes repeat the simulation."""

import json
from pathlib import Path

import numpy as np
from harness import Bench, bench, parser, show


def probabilities(here: Bench, run: Path, photos: Path) -> np.ndarray:
    answers = json.loads(here.start("farmfed", "predict", run, photos, "--json").finish())
    return np.array([list(answer["probabilities"].values()) for answer in answers if "error" not in answer])


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--crop", default="beans")
    arguments, plan_options = options.parse_known_args()
    crop = arguments.data / arguments.crop

    with bench() as here:
        first, run = here.simulate(crop, "--recipe", "quick", "--farms", 1)
        pooled = probabilities(here, run, crop / "test")
        for farms, alpha in ((10, 1), (50, 1), (10, 0.1)):
            again, run = here.simulate(crop, "--recipe", "quick", "--farms", farms, "--alpha", alpha)
            spread = probabilities(here, run, crop / "test")
            show(
                farms=farms,
                alpha=alpha,
                largest_change_in_probability=float(np.abs(spread - pooled).max()),
                labels_changed=int((spread.argmax(axis=1) != pooled.argmax(axis=1)).sum()),
                times_faster_with_cache=first.seconds / again.seconds,
            )

    with bench() as here:
        simulation, run = here.simulate(crop, "--farms", 3, *plan_options, home="simulation")
        server = here.deploy(here.farm_folders(crop / "train", run), *plan_options)[0]
        files = {(folder / "model.safetensors").read_bytes() for folder in (run, here.folder / "run")}
        show(
            real_and_simulated_files_identical=len(files) == 1, real_over_simulated=server.seconds / simulation.seconds
        )


if __name__ == "__main__":
    main()
