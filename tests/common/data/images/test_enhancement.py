from farmfed.common.data.images.decode import decode
from farmfed.common.data.images.enhancement import enhanced


def test_enhancement_brightens(leaves):
    pixels = decode(next((leaves / "test" / "rust").iterdir()), 96)
    assert enhanced(pixels).mean() > pixels.mean() + 5
