"""The published recipe's augmentation, for a whole batch on whichever device holds it."""

import torch
from torch import Tensor
from torch.nn import functional

from ...common.model.network.device import best_device

SHARPNESS = 1.5
MOST_DEGREES = 15
LUMA = (0.299, 0.587, 0.114)


def augmented(pixels: Tensor, *, flips: bool = True) -> Tensor:
    """Each of six changes, with probability one half. Pixels are RGB from 0 to 255, with their channels last."""
    count, device = len(pixels), pixels.device
    mirror, flip, rotate, affine, jitter, sharpen = (torch.rand(6, count, device=device) < 0.5).float()

    def within(reach: float) -> Tensor:
        return torch.empty(count, device=device).uniform_(-reach, reach)

    with torch.autocast(best_device().type, enabled=False):
        x = pixels.float().permute(0, 3, 1, 2)
        angle, zoom = (rotate * within(MOST_DEGREES)).deg2rad(), 1 + affine * within(0.1)
        across, down = (zoom * (1 - 2 * flips * chosen) for chosen in (mirror, flip))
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
