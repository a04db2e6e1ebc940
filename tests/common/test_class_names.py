import pytest

from farmfed.common.class_names import class_key, class_numbers, distinct_classes, match_crop_prefix


def test_spellings_of_a_class_are_one_class():
    names = ["leaf_blight", "Leaf Blight", "Leaf Blight", "leaf-blight ", "caf\u00e9", "cafe\u0301"]
    assert distinct_classes(names) == ("caf\u00e9", "Leaf Blight")
    assert class_numbers([*names, "rust"], distinct_classes(names)) == [1, 1, 1, 1, 0, 0, -1]


@pytest.mark.parametrize(
    "spellings",
    [("Ржавчина листа", "ржавчина_ЛИСТА"), ("\uff32\uff35\uff33\uff34\u200e", "rust"), ("KÜLLİ", "ku\u0308lli")],
)
def test_one_class_in_any_script(spellings):
    assert len(set(map(class_key, spellings))) == 1


def test_one_crops_labels_find_their_classes():
    classes = ["maize/healthy", "maize/rust", "beans/healthy"]
    assert match_crop_prefix(["rust", "Healthy"], classes) == ["maize/rust", "maize/Healthy"]
    assert match_crop_prefix(["healthy"], classes) == ["healthy"]
    assert match_crop_prefix(["maize/rust"], ["rust", "healthy"]) == ["rust"]
    assert match_crop_prefix(["beans/rust", "beans/healthy"], classes[:2]) == ["beans/rust", "beans/healthy"]
