"""Telling from a folder's name what it holds. These are hints: a layout that they leave open is never guessed."""

import re
from functools import lru_cache
from typing import Literal

from ...class_names import class_key, plain_words

SplitName = Literal["train", "val", "test"]


def _words(text: str) -> set[str]:
    return set(plain_words(text))


CROPS = _words("""
    alfalfa almond apple apricot avocado banana barley bean beet blueberry brinjal broccoli cabbage canola carrot cashew
    cassava cauliflower cherry chickpea chili chilli citrus cocoa coconut coffee corn cotton cowpea cucumber eggplant
    garlic ginger grape groundnut guava hop jute lemon lentil lettuce maize mango melon millet oat okra olive onion
    orange paddy palm papaya pea peach peanut pear pepper pineapple plantain plum pomegranate potato pumpkin rapeseed
    raspberry rice rubber rye sesame sorghum soy soya soybean spinach squash strawberry sugarcane sunflower taro tea
    enset fonio teff tobacco tomato turmeric watermelon wheat yam
    arroz batata blé cacao café feijão frijol haricot maíz mandioca manioc milho papa patata riz soja tomate trigo yuca
    kahawa maharage mahindi mihogo mpunga muhogo ndizi nyanya jagung padi
    玉米 水稻 小麦 番茄 大豆 मक्का धान गेहूं टमाटर кукуруза пшеница томат
""")
CONDITIONS = _words("""
    healthy sano sana sain saine saudável sadio sadia gesund afya sehat saglikli 健康 स्वस्थ здоровый здоровые
    anthracnose aphid armyworm bacterial beetle blast blight blotch borer burn canker caterpillar curl damage
    deficiency dieback fungal grasshopper greening infected mildew miner mite mold mosaic mould rot
    rust scab scald scorch sick smut spot streak thrips unhealthy viral virus weevil whitefly wilt worm
    ferrugem kutu mancha mildiou mosaico rouille roya tizón
""")
BATCHES = _words("""
    batch block camera day dcim east farm field garden greenhouse north phone plant plot row season session site south
    trip visit week west whatsapp january february march april may june july august september october november december
""")
COLLECTIONS = _words("data dataset disease image img leaf leaves pest photo pic picture raw crop field my")
STORES = _words("all data dataset file image img jpeg jpegimages jpg media photo pic picture png upload attachment")
RENDERINGS = _words("""
    augmented bw color colored colour coloured cropped gray grayscale grey greyscale original preprocessed processed raw
    resized rgb segmented thumbnail
""")
VERSIONS = _words("backup copy extra final more new old")

_SPLIT = re.compile(r"(train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?) ?(?:set|data|images|photos|\d{4})?")


@lru_cache(4096)
def names_a_condition(name: str) -> bool:
    """Return whether any word of the name is a disease, a pest, or a word for healthy."""
    return any(_is_among(word, CONDITIONS) for word in plain_words(name))


def names_a_crop(name: str) -> bool:
    """Return whether the name is a crop's, as `Maize` and `bell pepper` are and `bean rust` is not."""
    words = plain_words(name)
    return bool(words) and _is_among(words[-1], CROPS) and not names_a_condition(name)


def crop_named(name: str) -> str:
    """Return the crop in a folder's name, as `bell pepper` in `Bell pepper leaves`, or "" if it is no crop's folder."""
    words = [
        word.rstrip("0123456789")
        for word in plain_words(name)
        if not _is_among(word, COLLECTIONS | RENDERINGS | VERSIONS)
    ]
    # In `Corn (maize)` and `Pepper, bell` the crop is followed by more about it.
    is_crop = names_a_crop(" ".join(words)) or names_a_crop(re.split("[(,]", name)[0])
    return " ".join(words).strip() if is_crop else ""


def names_a_batch(name: str) -> bool:
    """Return whether the name says where or when photos were taken, as `north field` and `2026-05-14` do."""
    dated = re.search(r"(?<!\d)20\d\d", name)
    return not names_a_condition(name) and bool(dated or any(_is_among(word, BATCHES) for word in plain_words(name)))


def names_a_collection(name: str) -> bool:
    """Return whether the name says nothing about the photos in the folder, as with `images`."""
    words = plain_words(name)
    return bool(words) and all(_is_among(word, COLLECTIONS) for word in words)


def names_a_store(name: str) -> bool:
    """Return whether the name only says that photos are kept in the folder, as `images` and `media` do."""
    words = plain_words(name)
    return bool(words) and all(_is_among(word, STORES) for word in words)


def names_a_rendering(name: str) -> bool:
    """Return whether the name says how photos were processed, as `grayscale` and `Augmented images` do."""
    words = [word for word in plain_words(name) if not _is_among(word, STORES)]
    return bool(words) and all(_is_among(word, RENDERINGS) for word in words)


@lru_cache(4096)
def split_named(name: str) -> SplitName | None:
    """Return the split that a name such as `Training set` or `valid` means, or None."""
    if match := _SPLIT.fullmatch(class_key(name)):
        return "train" if match[1].startswith("train") else "val" if match[1].startswith("val") else "test"
    return None


def _is_among(word: str, known: set[str]) -> bool:
    """Return whether the word is known, ignoring a plural ending and trailing digits."""
    word = word.rstrip("0123456789")
    return not known.isdisjoint({word, word.removesuffix("s"), word.removesuffix("es")})
