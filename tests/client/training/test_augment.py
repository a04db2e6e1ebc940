import pytest
import torch

from farmfed.client.training.augment import augmented


@pytest.mark.parametrize(("flips", "mirrored"), [(True, 0.5), (False, 0)])
def test_augmentation_varies_each_photo_and_mirrors_only_if_it_may(flips, mirrored):
    pixels = torch.full((200, 32, 32, 3), 40, dtype=torch.uint8)
    pixels[:, :, :16] = 200
    torch.manual_seed(0)
    varied = augmented(pixels, flips=flips)
    is_mirrored = varied[:, :, :16].mean((1, 2, 3)) < varied[:, :, 16:].mean((1, 2, 3))
    assert is_mirrored.float().mean().item() == pytest.approx(mirrored, abs=0.1 * flips)
    assert len(varied.unique(dim=0)) > 150
    assert 0 < torch.isclose(varied, pixels.float(), atol=0.01).flatten(1).all(1).sum() < 30


def test_augmentation_stays_on_the_batchs_device():
    assert augmented(torch.zeros(4, 8, 8, 3, device="meta")).is_meta
