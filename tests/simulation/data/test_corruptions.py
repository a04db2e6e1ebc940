import pytest

from farmfed.client.tools.quality import flaw_of
from farmfed.common.config.plan import Plan
from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.data.images.decode import decode
from farmfed.common.errors import UserError
from farmfed.simulation.data.corruptions import corrupt_photos


def test_photos_are_corrupted_as_the_plan_says(leaves, tmp_path):
    photos = read_photos(list_photos(leaves / "test"), None)

    def corrupted(kind, **keys):
        shares = corrupt_photos(
            {"big": photos[5:], "small": photos[:5]}, Plan(troubles=[{"kind": kind, "largest": 1} | keys]), tmp_path
        )
        assert shares["small"] == photos[:5]
        return shares["big"]

    for kind in ("blurred", "dark"):
        assert {flaw_of(decode(photo.path, 224)) for photo in corrupted(kind)} == {kind}
    assert sum(photo not in photos for photo in corrupted("noisy", share=0.4)) == 14
    swapped = {
        (old.label, new.label)
        for old, new in zip(photos[5:], corrupted("wrong-labels", of="rust", to="blight"), strict=True)
        if old != new
    }
    assert swapped == {("rust", "blight")}
    with pytest.raises(UserError, match="names the class 'smut'"):
        corrupted("wrong-labels", of="smut")
