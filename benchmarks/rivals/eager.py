"""The plain hybrid in eager PyTorch, as it is usually written. Given a folder, it diagnoses each photo in a loop."""

import sys
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from PIL import Image, ImageOps
from torchvision.transforms import v2

from farmfed.common.model.network.blocks import CBAM, MobileViT, SpatialAttention


def plain_hybrid() -> Callable[[torch.Tensor], torch.Tensor]:
    backbone = timm.create_model("efficientnet_b0", num_classes=0, global_pool="").eval()
    mobilevit = MobileViT(1280).eval()
    head = torch.nn.Linear(1280, 7)
    attention = torch.nn.Sequential(CBAM(1280), SpatialAttention(3, (1, 2, 3))).eval()

    @torch.inference_mode()
    def forward(x: torch.Tensor) -> torch.Tensor:
        return head(attention(mobilevit(backbone(x)).permute(0, 2, 3, 1)).mean((1, 2))).softmax(1)

    return forward


if __name__ == "__main__":
    normalise = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    prepare = v2.Compose([v2.Resize((224, 224)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalise])
    model = plain_hybrid()
    for file in sorted(Path(sys.argv[1]).iterdir()):
        print(file, model(prepare(ImageOps.exif_transpose(Image.open(file)).convert("RGB"))[None]).argmax().item())
