"""The three attention blocks that follow the backbone: MobileViT, ESA and CBAM.

Each starts as the identity, so the pretrained features survive. `SpatialAttention` and `CBAM` take maps with their
channels last, where their means and maxima are quickest.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class MobileViT(nn.Module):
    """Self-attention among the pixels that have the same place in their 2 x 2 patch (Mehta and Rastegari 2022).

    Args:
        channels: The channels of the map, in and out.
        width: The size of a token.
        heads: The number of attention heads.
    """

    def __init__(self, channels: int, width: int = 144, heads: int = 4) -> None:
        super().__init__()
        self.heads = heads
        self.local = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False),
            nn.BatchNorm2d(channels),
            nn.SiLU(),
            nn.Conv2d(channels, width, 1, bias=False),
        )
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )
        self.expand = nn.Conv2d(width, channels, 1, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        nn.init.zeros_(self.norm.weight)

    def forward(self, x: Tensor) -> Tensor:
        """Add the block's output to a map of batch x channels x height x width."""
        height, width = x.shape[2:]
        local = functional.pad(self.local(x), (0, width % 2, 0, height % 2))
        batch, channels, rows, columns = local.shape
        patches = local.reshape(batch, channels, rows // 2, 2, columns // 2, 2).permute(0, 3, 5, 2, 4, 1)
        tokens = self._encode(patches.reshape(batch * 4, -1, channels))
        folded = tokens.reshape(patches.shape).permute(0, 3, 1, 4, 2, 5).reshape(batch, rows, columns, channels)
        return x + self.norm(self.expand(folded[:, :height, :width].contiguous().permute(0, 3, 1, 2)))

    def _encode(self, tokens: Tensor) -> Tensor:
        """Pass the tokens through one transformer layer."""
        query, key, value = self.qkv(tokens).reshape(*tokens.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        # For 16 tokens this is several times quicker than PyTorch's fused attention.
        attended = (query @ key.transpose(2, 3) * query.shape[3] ** -0.5).softmax(3) @ value
        tokens = tokens + self.merge(attended.transpose(1, 2).reshape(tokens.shape))
        return tokens + self.mlp(tokens)


class SpatialAttention(nn.Module):
    """Gates each place by convolutions over the channel-wise mean and maximum. With several dilations, this is ESA.

    Args:
        kernel: The side of each convolution's kernel.
        dilations: A dilation for each convolution. Their outputs are added.
    """

    def __init__(self, kernel: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv2d(2, 1, kernel, padding=rate * (kernel // 2), dilation=rate, bias=False) for rate in dilations
        )
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def forward(self, x: Tensor) -> Tensor:
        """Gate the places of a map of batch x height x width x channels."""
        summary = torch.stack([x.mean(3), _largest(x, 3)], 1)
        attention = torch.cat([convolution(summary) for convolution in self.convolutions], 1).sum(1)
        return x * _gate(attention)[..., None]


class CBAM(nn.Module):
    """Applies channel attention, and then spatial attention (Woo et al. 2018).

    Args:
        channels: The channels of the map, in and out.
        reduction: How many times narrower the channel attention's hidden layer is.
    """

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        self.squeeze = nn.Linear(channels, channels // reduction, bias=False)
        self.excite = nn.Linear(channels // reduction, channels, bias=False)
        nn.init.zeros_(self.excite.weight)
        self.spatial = SpatialAttention(kernel=7, dilations=(1,))

    def forward(self, x: Tensor) -> Tensor:
        """Gate the channels and then the places of a map of batch x height x width x channels."""
        summary = torch.stack([x.mean((1, 2)), _largest(x.flatten(1, 2), 1)])
        attention = self.excite(self.squeeze(summary).relu()).sum(0)
        return self.spatial(x * _gate(attention)[:, None, None])


def _largest(x: Tensor, axis: int) -> Tensor:
    """Return the maximum along an axis, in whichever way is quicker.

    The gradient of `amax` takes several passes over the map, and that of picking one value takes one.
    """
    return x.max(axis).values if x.requires_grad else x.amax(axis)


def _gate(attention: Tensor) -> Tensor:
    """Return the sigmoid, doubled so that zero attention changes nothing."""
    return 2 * attention.sigmoid()
