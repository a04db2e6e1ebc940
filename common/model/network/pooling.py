"""The two kinds of feature that the read-out takes from a map. Each is a mean over places."""

from torch import Tensor
from torch.nn import functional

MOST_PAIRED = 56


def spatial_mean(x: Tensor) -> Tensor:
    """Of each channel, as a map of one place."""
    if x.requires_grad:
        # The gradient of a sum is a view. That of a mean is a copy of the whole map, in the wrong memory order.
        return x.sum((2, 3), keepdim=True) / (x.shape[2] * x.shape[3])
    return functional.adaptive_avg_pool2d(x, 1)


def paired(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two equal sets of channels, each as channels x places."""
    count = min(int(x.shape[1]) // 2, MOST_PAIRED)
    return x[:, :count].flatten(2), x[:, count : 2 * count].flatten(2)


def texture(x: Tensor) -> Tensor:
    """How strongly each channel of one set fires in the same places as each of the other."""
    first, second = paired(x)
    # Dividing first keeps float16 from overflowing.
    return (first / int(first.shape[2])) @ second.transpose(1, 2)
