"""The game from above: where each player stands and looks, and who is grouped with whom."""

import math
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np
from PIL import Image, ImageDraw

from multiplayer_wan.footage.preview import drawing
from multiplayer_wan.footage.preview.drawing import FAINT, MUTED, PANEL, Colour, chip, mix, rounded, write
from multiplayer_wan.world.cameras import eyes
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.sight import places_shown
from multiplayer_wan.world.state import States

SMALLEST_SPAN_METRES = 12
TRAIL_SECONDS, TRAIL_DOTS = 2, 10
MARGIN = 30
LEGEND_ROW = 22


class Minimap:
    """A panel of `size` (height, width): the map, with +X to the right and +Y up, above a list of the groups.

    `slots` is None for groups by sight, which are drawn as lines alone.
    """

    def __init__(
        self, game: Game, colours: Sequence[Colour], size: tuple[int, int], slots: int | None, extent: States | None
    ) -> None:
        self._game, self._colours = game, colours
        self._height, self._width = size
        self._by_sight = slots is None
        self._map_height = max(self._height - (1 if slots is None else slots) * LEGEND_ROW - 12, self._height // 2)
        self._low, self._high = np.full(2, np.inf), np.full(2, -np.inf)
        self._trail: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=TRAIL_DOTS)
        self._with_trail: Image.Image | None = None  # the ground and the trail, until either changes
        self._frame = 0
        if extent is not None and extent.present.any():
            self._cover(extent.position[extent.present][:, :2], spare=0)

    def draw(self, states: States, frame: int, membership: np.ndarray) -> Image.Image:
        """The next picture, from `states[frame]` and bool [slots, P]."""
        position, alive, present = states.position[:, frame, :2], states.alive[:, frame], states.present[:, frame]
        self._cover(position[present] if present.any() else position, spare=0.3)
        self._with_trail = self._with_trail or self._draw_trail()
        image, points = self._with_trail.copy(), self._to_pixels(position)
        if self._frame % max(1, round(self._game.fps * TRAIL_SECONDS / TRAIL_DOTS)) == 0:
            self._trail.append((position.copy(), alive.copy()))
            self._with_trail = None
        now = states[frame : frame + 1]
        if self._game.camera.is_top_down:
            self._draw_pictures(image, now)
        if self._by_sight:
            self._draw_mates(image, membership, points)
        else:
            for slot, members in enumerate(membership):
                self._draw_group(image, slot, np.flatnonzero(members), points)
        self._draw_headings(image, now)
        for player in (*np.flatnonzero(present & ~alive), *np.flatnonzero(alive)):
            colour = self._colours[player] if alive[player] else FAINT
            _stamp(image, drawing.BACKGROUND if alive[player] else drawing.ALERT, points[player], rounded(22, 22, 11))
            _stamp(image, colour, points[player], rounded(18, 18, 9))
            write(image, str(player), tuple(points[player]), drawing.ink_on(colour), 11, "centre")
        write(image, f"{self._frame / self._game.fps:.1f} s", (self._width - 10, 15), MUTED, 12, "right")
        self._frame += 1
        return image

    def _cover(self, positions: np.ndarray, spare: float) -> None:
        """Widen the map, if need be, to hold these positions."""
        low, high = positions.min(0), positions.max(0)
        if (low >= self._low).all() and (high <= self._high).all():
            return
        low, high = np.minimum(low, self._low), np.maximum(high, self._high)
        room = np.maximum([self._width - 2 * MARGIN, self._map_height - 2 * MARGIN], 1)
        span = np.maximum(high - low, SMALLEST_SPAN_METRES / self._game.metres_per_unit) * (1 + spare)
        self._scale, self._centre = float((room / span).min()), (low + high) / 2
        reach = (room / 2 + 1) / self._scale
        self._low, self._high = self._centre - reach, self._centre + reach
        self._ground, self._with_trail = self._draw_ground(), None

    def _to_pixels(self, position: np.ndarray) -> np.ndarray:
        offset = (position - self._centre) * self._scale * (1, -1)
        return (offset + np.array([self._width, self._map_height]) / 2).round().astype(int)

    def _draw_ground(self) -> Image.Image:
        image = Image.new("RGB", (self._width, self._height), PANEL)
        least = 40 / self._scale * self._game.metres_per_unit
        metres = next(m for m in np.array([1, 2, 5, 10]) * 10.0 ** math.floor(math.log10(least)) if m >= least)
        spacing = metres / self._game.metres_per_unit * self._scale
        pen, origin = ImageDraw.Draw(image), self._to_pixels(np.zeros(2)) % spacing
        for x in np.arange(origin[0], self._width, spacing):
            pen.line((x, 0, x, self._map_height), mix(PANEL, FAINT, 0.6))
        for y in np.arange(origin[1], self._map_height, spacing):
            pen.line((0, y, self._width, y), mix(PANEL, FAINT, 0.6))
        pen.line((0, self._map_height, self._width, self._map_height), drawing.BACKGROUND, 2)
        write(image, f"From above, {metres:g} m squares", (10, 15), MUTED, 12)
        return image

    def _draw_trail(self) -> Image.Image:
        image = self._ground.copy()
        for age, (earlier, was_alive) in enumerate(reversed(self._trail)):
            points, fading = self._to_pixels(earlier), 0.35 + 0.6 * age / TRAIL_DOTS
            for player in np.flatnonzero(was_alive).tolist():
                _stamp(image, mix(self._colours[player], PANEL, fading), points[player], rounded(4, 4, 2))
        return image

    def _draw_pictures(self, image: Image.Image, now: States) -> None:
        """The ground that each top-down camera shows."""
        quarters = places_shown(now, self._game, (2, 2))[0][:, 0, [0, 1, 3, 2], :2]
        corners = self._to_pixels(2 * quarters - quarters.mean(1, keepdims=True))
        ground = image.crop((0, 0, self._width, self._map_height))
        pen = ImageDraw.Draw(ground, "RGBA")
        for player in np.flatnonzero(now.alive).tolist():
            pen.polygon(corners[player].ravel().tolist(), (*self._colours[player], 16), (*self._colours[player], 70))
        image.paste(ground)

    def _draw_headings(self, image: Image.Image, now: States) -> None:
        """Each box body, and a cone from each camera; a top-down camera's only points the way that its player faces."""
        camera, body = self._game.camera, self._game.body_or_person
        points, origins = self._to_pixels(now.position[:, 0, :2]), self._to_pixels(eyes(now, camera)[:, 0, :2])
        for player in np.flatnonzero(now.alive).tolist():
            yaw = round(now.yaw[player, 0] / 2) * 2 % 360
            cone = _view_cone(yaw, 60, 30) if camera.is_top_down else _view_cone(yaw, camera.horizontal_fov)
            _stamp(image, self._colours[player], origins[player], cone)
            if body.length or body.width:
                length, width = (round(side * self._scale) for side in body.footprint)
                _stamp(image, self._colours[player], points[player], _box(yaw, max(length, 1), max(width, 1)))

    def _draw_mates(self, image: Image.Image, membership: np.ndarray, points: np.ndarray) -> None:
        lines = Image.new("L", (2 * self._width, 2 * self._map_height))
        pen = ImageDraw.Draw(lines)
        for player, mate in np.argwhere(np.triu(membership | membership.T, 1)):
            pen.line((2 * points[[player, mate]]).ravel().tolist(), 150, 2)
        image.paste(drawing.BRIGHT, (0, 0), lines.reduce(2))
        write(image, "Lines show who reads whom", (10, self._map_height + 17), MUTED, 12)

    def _draw_group(self, image: Image.Image, slot: int, members: np.ndarray, points: np.ndarray) -> None:
        if not len(members):
            return
        colour, top = drawing.group_colour(slot), self._map_height + 8 + slot * LEGEND_ROW
        chip(image, drawing.group_name(slot), (10, top, 18, 18), colour, drawing.BACKGROUND, 12)
        write(image, "players " + ", ".join(map(str, members)), (36, top + 9), drawing.BRIGHT, 12)
        corner = points[members].min(0) - 3
        corners = 2 * (points[members] - corner)
        links = Image.new("L", tuple(corners.max(0) + 6))
        pen = ImageDraw.Draw(links)
        for start, end in combinations(corners.tolist(), 2):
            pen.line((*start, *end), 190 if len(members) < 5 else 120, 3)
        image.paste(colour, tuple(corner), links.reduce(2))


def _stamp(image: Image.Image, colour: Colour, centre: np.ndarray, mask: Image.Image) -> None:
    image.paste(colour, (int(centre[0]) - mask.width // 2, int(centre[1]) - mask.height // 2), mask)


@lru_cache(maxsize=512)
def _box(yaw: int, length: int, width: int) -> Image.Image:
    return rounded(length, width, 1).rotate(yaw, Image.Resampling.BILINEAR, expand=True)


@lru_cache(maxsize=512)
def _view_cone(yaw: int, field_of_view: float, reach: int = 46) -> Image.Image:
    down, right = np.mgrid[-reach:reach, -reach:reach] + 0.5
    distance = np.hypot(down, right)
    off_centre = abs(np.angle((right - 1j * down) * np.exp(-1j * np.radians(yaw))))
    inside = np.clip((np.radians(field_of_view) / 2 - off_centre) * distance + 0.5, 0, 1)
    return Image.fromarray((210 * inside * np.clip(1 - distance / reach, 0, 1)).astype(np.uint8))
