"""The palette and the cached text and shapes that the grid and its map are made of."""

import colorsys
import unicodedata
from functools import cache, lru_cache
from typing import Literal

from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]

BACKGROUND: Colour = (14, 16, 21)
PANEL: Colour = (26, 30, 39)
FAINT: Colour = (42, 48, 61)
MUTED: Colour = (134, 144, 163)
BRIGHT: Colour = (236, 240, 247)
ALERT: Colour = (255, 107, 107)
GROUP_COLOURS = (
    (94, 200, 255),
    (255, 184, 82),
    (190, 150, 255),
    (110, 226, 176),
    (255, 138, 190),
    (214, 220, 110),
    (255, 140, 110),
    (180, 196, 216),
)
OVERSAMPLING = 4  # Pillow draws shapes with hard edges, so they are drawn large and reduced


def player_colour(player: int) -> Colour:
    """Hues a golden angle apart, so that any number of players stay distinct."""
    red, green, blue = (round(255 * value) for value in colorsys.hsv_to_rgb((0.58 + 0.382 * player) % 1, 0.62, 1))
    return red, green, blue


def group_colour(slot: int) -> Colour:
    return GROUP_COLOURS[slot % len(GROUP_COLOURS)]


def group_name(slot: int) -> str:
    return chr(ord("A") + slot)


def mix(colour: Colour, other: Colour, share: float) -> Colour:
    red, green, blue = (round(ours + share * (theirs - ours)) for ours, theirs in zip(colour, other, strict=True))
    return red, green, blue


def ink_on(colour: Colour) -> Colour:
    return BACKGROUND if 0.3 * colour[0] + 0.59 * colour[1] + 0.11 * colour[2] > 105 else BRIGHT


def text_width(words: str, size: int) -> int:
    return _lettering(words, size).width


def write(
    image: Image.Image,
    words: str,
    at: tuple[float, float],
    colour: Colour,
    size: int,
    align: Literal["left", "centre", "right"] = "left",
) -> None:
    """One line of text, whose middle is at the height of `at`."""
    mask = _lettering(words, size)
    left = at[0] - mask.width * {"left": 0, "centre": 0.5, "right": 1}[align]
    image.paste(colour, (round(left), round(at[1] - mask.height / 2)), mask)


def chip(image: Image.Image, words: str, box: tuple[int, int, int, int], fill: Colour, ink: Colour, size: int) -> None:
    """A rounded label in the box (left, top, width, height)."""
    left, top, width, height = box
    image.paste(fill, (left, top), rounded(width, height, height // 4))
    write(image, words, (left + width / 2, top + height / 2), ink, size, "centre")


@lru_cache(maxsize=256)
def rounded(width: int, height: int, radius: int) -> Image.Image:
    mask = Image.new("L", (width * OVERSAMPLING, height * OVERSAMPLING))
    ImageDraw.Draw(mask).rounded_rectangle((0, 0, mask.width - 1, mask.height - 1), radius * OVERSAMPLING, 255)
    return mask.reduce(OVERSAMPLING)


@lru_cache(maxsize=4096)
def _lettering(words: str, size: int) -> Image.Image:
    words = "".join(letter for letter in unicodedata.normalize("NFKD", words) if not unicodedata.combining(letter))
    font = _font(2 * size)  # at twice the size, letters are spaced evenly
    mask = Image.new("L", (round(font.getlength(words)) + 2, 2 * (size + 4)))
    ImageDraw.Draw(mask).text((1, mask.height // 2), words, 255, font, anchor="lm", stroke_width=0.25)
    return mask.reduce(2)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
