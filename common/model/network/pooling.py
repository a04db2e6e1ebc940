"""Pool a feature map into the two kinds of feature that the read-out takes. Each is a mean over places."""

from torch import Tensor
from torch.nn import functional

MAX_PAIRED_CHANNELS = 56


def spatial_mean(x: Tensor) -> Tensor:
    """Return each channel's mean (global average pooling), as a map of one place."""
    if x.requires_grad:
        # The gradient of a sum is a view. That of a mean is a copy of the whole map, in the wrong memory order.
        return x.sum((2, 3), keepdim=True) / (x.shape[2] * x.shape[3])
    return functional.adaptive_avg_pool2d(x, 1)


def paired(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the two equally large sets of channels that `texture` multiplies, each as batch x channels x places."""
    count = min(int(x.shape[1]) // 2, MAX_PAIRED_CHANNELS)
    return x[:, :count].flatten(2), x[:, count : 2 * count].flatten(2)


def texture(x: Tensor) -> Tensor:
    """Return how strongly each channel of one set fires in the same places as each of the other (bilinear pooling)."""
    first, second = paired(x)
    # Dividing first keeps float16 from overflowing.
    return (first / int(first.shape[2])) @ second.transpose(1, 2)
