"""Our augmentation, which calls torchvision's `transforms.v2` photo by photo, against a batched one written by hand.

Both draw their changes afresh for every photo. Times are the process's CPU time.
"""

import argparse
import statistics
import time

import torch
from harness import show
from torch import Tensor
from torch.nn import functional

from farmfed.client.training.augment import MOST_DEGREES, SHARPNESS, augmented
from farmfed.common.parallel import reuse_memory

LUMA = (0.299, 0.587, 0.114)


def batched(pixels: Tensor) -> Tensor:
    """Make the same six changes to the whole batch at once, with one warp that reflects at the borders."""
    count = len(pixels)
    mirror, flip, rotate, affine, jitter, sharpen = (torch.rand(6, count) < 0.5).float()

    def within(reach: float) -> Tensor:
        return torch.empty(count).uniform_(-reach, reach)

    x = pixels.float().permute(0, 3, 1, 2)
    angle = (rotate * within(MOST_DEGREES)).deg2rad()
    zoom = 1 + affine * within(0.1)
    across, down = (zoom * (1 - 2 * chosen) for chosen in (mirror, flip))
    # The grid runs from -1 to 1, so these shifts are a tenth of the side.
    rows = [across * angle.cos(), -across * angle.sin(), affine * within(0.2)]
    rows += [down * angle.sin(), down * angle.cos(), affine * within(0.2)]
    grid = functional.affine_grid(torch.stack(rows, 1).reshape(-1, 2, 3), list(x.shape), align_corners=False)
    x = functional.grid_sample(x, grid, padding_mode="reflection", align_corners=False)

    brightness, contrast, saturation = ((1 + jitter * within(0.2)).reshape(-1, 1, 1, 1) for _ in range(3))
    grey = (x * x.new_tensor(LUMA).reshape(3, 1, 1)).sum(1, keepdim=True)
    x = brightness * grey.mean((2, 3), keepdim=True).lerp(grey.lerp(x, saturation), contrast)

    soft = functional.avg_pool2d(x, 3, stride=1, padding=1, count_include_pad=False)
    x = soft.lerp(x, 1 + (SHARPNESS - 1) * sharpen.reshape(-1, 1, 1, 1))
    return x.clamp(0, 255).permute(0, 2, 3, 1).contiguous()


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--batch", type=int, default=32)
    options.add_argument("--image-size", type=int, default=224)
    options.add_argument("--repeats", type=int, default=30)
    options.add_argument("--threads", type=int, default=1, help="idle threads spin, which counts as CPU time")
    arguments = options.parse_args()
    reuse_memory()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    pixels = torch.randint(256, (arguments.batch, arguments.image_size, arguments.image_size, 3), dtype=torch.uint8)

    ways = {"torchvision": augmented, "batched": batched}
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(arguments.repeats):
        for name, augment in ways.items():
            started = time.process_time()
            augment(pixels)
            seconds[name].append(time.process_time() - started)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, median in medians.items():
        show(way=name, milliseconds=1000 * median, over_batched=median / medians["batched"])


if __name__ == "__main__":
    main()
