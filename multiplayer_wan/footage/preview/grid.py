"""Every view in one picture, each with its player's inputs, beside a map. P is players and n is frames."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from PIL import Image, ImageColor

from multiplayer_wan.footage.preview import drawing
from multiplayer_wan.footage.preview.drawing import (
    BACKGROUND,
    BRIGHT,
    FAINT,
    MUTED,
    PANEL,
    chip,
    mix,
    text_width,
    write,
)
from multiplayer_wan.footage.preview.minimap import Minimap
from multiplayer_wan.footage.video.fit import Size, fit_frames
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.groups import slot_count
from multiplayer_wan.world.state import Actions, States

GAP, PAD = 8, 6
HEADER, ROW, CHIP = 26, 22, 18  # heights in pixels
NARROWEST_VIEW, WIDEST_VIEWS, TALLEST_VIEWS = 256, 2048, 1400
NARROWEST_AXIS = 120
FULL_TURN_RATE = 240  # degrees a second that fill an axis's bar


class Grid:
    """Draws a match chunk after chunk. `view_size` is (height, width); `extent` only fixes the map's bounds."""

    def __init__(
        self,
        game: Game,
        players: int,
        view_size: Size,
        colours: Sequence[str] | None = None,
        extent: States | None = None,
    ) -> None:
        self._game = game
        self._colours = [_legible(colours[p]) if colours else drawing.player_colour(p) for p in range(players)]
        self._columns = _column_count(players, view_size)
        self._rows = math.ceil(players / self._columns)
        self._view = _shown_size(view_size, self._rows, self._columns)
        self._width = max(self._view[1], NARROWEST_VIEW)
        self._button_places = _flow(game.buttons, self._width)
        self._button_rows = self._button_places[-1][2] + 1 if game.buttons else 0
        self._shows_every_button = self._button_rows <= 2
        self._button_rows = min(self._button_rows, 2)
        self._axes_per_row = max(1, min(len(game.axes), self._width // NARROWEST_AXIS))
        input_rows = self._button_rows + math.ceil(len(game.axes) / self._axes_per_row)
        self._height = HEADER + self._view[0] + input_rows * ROW + PAD
        height = self._rows * (self._height + GAP) - GAP
        self._map_size = (height, min(max(round(0.8 * height), NARROWEST_VIEW), 720))
        self._extent = extent
        self._background: np.ndarray | None = None
        # Most of what is drawn repeats from frame to frame.
        self._header = lru_cache(1024)(self._draw_header)
        self._buttons = lru_cache(1024)(self._draw_buttons)
        self._axis = lru_cache(4096)(self._draw_axis)

    def draw(self, frames: np.ndarray, actions: Actions, states: States, membership: np.ndarray) -> np.ndarray:
        """uint8 [n, H', W', 3] from uint8 [P, n, H, W, 3], n rows of actions and states, and bool [n, slots, P].

        With a slot for each player the groups are by sight: row p is whom p reads.
        """
        by_sight = membership.shape[1] == len(frames) != slot_count(len(frames))
        if self._background is None:
            self._background = self._draw_background(states.has_poses)
            slots = None if by_sight else membership.shape[1]
            self._map = Minimap(self._game, self._colours, self._map_size, slots, self._extent)
        pictures = np.repeat(self._background[None], frames.shape[1], 0)
        for player, views in enumerate(frames):
            tiles = self._tile(pictures, player)
            self._place_views(tiles, views, states.alive[player])
            for frame, tile in enumerate(tiles):
                status = "" if states.alive[player, frame] else "DEAD" if states.present[player, frame] else "ABSENT"
                groups = np.flatnonzero(membership[frame, player] if by_sight else membership[frame, :, player])
                tile[:HEADER] = self._header(player, status, tuple(groups.tolist()), by_sight)
                self._place_inputs(tile, player, actions.buttons[player, frame], actions.axes[player, frame])
        if states.has_poses:
            left, (height, width) = GAP + self._columns * (self._width + GAP), self._map_size
            for frame, picture in enumerate(pictures):
                picture[GAP : GAP + height, left : left + width] = self._map.draw(states, frame, membership[frame])
        return pictures

    def _draw_background(self, with_map: bool) -> np.ndarray:
        height = GAP + self._rows * (self._height + GAP)
        width = GAP + self._columns * (self._width + GAP) + with_map * (self._map_size[1] + GAP)
        background = np.full((1, height + height % 2, width + width % 2, 3), BACKGROUND, np.uint8)
        for player in range(len(self._colours)):
            self._tile(background, player)[:] = PANEL
        return background[0]

    def _tile(self, pictures: np.ndarray, player: int) -> np.ndarray:
        row, column = divmod(player, self._columns)
        top, left = GAP + row * (self._height + GAP), GAP + column * (self._width + GAP)
        return pictures[:, top : top + self._height, left : left + self._width]

    def _place_views(self, tiles: np.ndarray, views: np.ndarray, alive: np.ndarray) -> None:
        (height, width), left = self._view, (self._width - self._view[1]) // 2
        if not alive.all():
            views = np.where(alive[:, None, None, None], views, views // 3)
        zoom = max(1, width // views.shape[2])
        wide = fit_frames(views, (height // zoom, width // zoom)).repeat(zoom, 2)
        for line in range(zoom):
            tiles[:, HEADER + line : HEADER + height : zoom, left : left + width] = wide

    def _place_inputs(self, tile: np.ndarray, player: int, buttons: np.ndarray, axes: np.ndarray) -> None:
        top = HEADER + self._view[0] + PAD
        if self._button_rows:
            tile[top : top + self._button_rows * ROW] = self._buttons(player, (buttons > 0.5).tobytes())
        for axis, value in enumerate(axes.tolist()):
            cell = self._axis(axis, round(value, 1 if self._game.axes[axis].startswith("delta_") else 2) + 0.0)
            row, column = divmod(axis, self._axes_per_row)
            y, x = top + (self._button_rows + row) * ROW, column * cell.shape[1]
            tile[y : y + ROW, x : x + cell.shape[1]] = cell

    def _draw_header(self, player: int, status: str, groups: tuple[int, ...], by_sight: bool) -> np.ndarray:
        """`groups` are the player's slots or, by sight, the players that it reads."""
        image, name = Image.new("RGB", (self._width, HEADER), PANEL), f"Player {player}"
        image.paste(self._colours[player], (PAD + 1, 7), drawing.rounded(12, 12, 6))
        write(image, name, (PAD + 19, HEADER / 2), MUTED if status else BRIGHT, 14)
        write(image, status, (PAD + 29 + text_width(name, 14), HEADER / 2), drawing.ALERT, 12)
        if by_sight:
            title, chips = "reads", [(str(mate), self._colours[mate]) for mate in groups if mate != player]
        else:
            title, chips = "group", [(drawing.group_name(slot), drawing.group_colour(slot)) for slot in groups]
        room = (self._width - PAD - text_width(f"{name} {status} {title}", 14) - 25) // (CHIP + 3)
        if len(chips) > room:
            chips[room - 1 :] = [(f"+{len(chips) - room + 1}", FAINT)]
        left = self._width - PAD
        for label, colour in reversed(chips):
            left -= CHIP + 3
            chip(image, label, (left + 3, 4, CHIP, CHIP), colour, drawing.ink_on(colour), 12)
        write(image, title if chips else "", (left - 3, HEADER / 2), MUTED, 11, "right")
        return np.asarray(image)

    def _draw_buttons(self, player: int, held: bytes) -> np.ndarray:
        """Every button if they fit in two rows, and otherwise only those held."""
        image = Image.new("RGB", (self._width, self._button_rows * ROW), PANEL)
        pressed = [name for name, is_held in zip(self._game.buttons, held, strict=True) if is_held]
        for name, left, row, width in self._button_places if self._shows_every_button else _flow(pressed, self._width):
            fill = self._colours[player] if name in pressed else FAINT
            ink = drawing.ink_on(fill) if name in pressed else MUTED
            chip(image, name, (left, row * ROW, width, CHIP), fill, ink, 11)
        return np.asarray(image)

    def _draw_axis(self, axis: int, value: float) -> np.ndarray:
        name, width = self._game.axes[axis], self._width // self._axes_per_row
        image, label = Image.new("RGB", (width, ROW), PANEL), name.removeprefix("delta_")
        share = value * self._game.fps / FULL_TURN_RATE if label != name else value
        share *= -1 if name == "delta_yaw" else 1  # yaw rises to the left
        left, right = min(PAD + text_width(label, 11) + 5, width // 2), width - PAD - 34
        middle, end = (left + right) // 2, round((left + right + np.clip(share, -1, 1) * (right - left)) / 2)
        write(image, label, (PAD, CHIP / 2), MUTED, 11)
        image.paste(FAINT, (left, 7, right, 12))
        image.paste(BRIGHT if value else MUTED, (min(middle, end), 7, max(middle, end) + 1, 12))
        write(image, f"{value:+g}" if value else "0", (right + 4, CHIP / 2), BRIGHT if value else MUTED, 11)
        return np.asarray(image)


def _column_count(players: int, view_size: Size) -> int:
    """Views that are not wide take one more column if that leaves fewer holes, as five do for ten players."""
    columns = players if players < 3 else math.ceil(math.sqrt(players))
    is_wide = view_size[1] > 1.25 * view_size[0]
    return columns + (not is_wide and -players % (columns + 1) < -players % columns)


def _shown_size(view_size: Size, rows: int, columns: int) -> Size:
    """Small views grow by a whole factor, which keeps their pixels sharp; large ones shrink to fit a screen."""
    height, width = view_size
    room = min(WIDEST_VIEWS / (columns * width), TALLEST_VIEWS / (rows * height))
    if room < 1:
        return max(1, round(height * room)), max(1, round(width * room))
    zoom = min(math.ceil((1.5 if columns <= 3 else 1) * NARROWEST_VIEW / width), int(room))
    return height * zoom, width * zoom


def _flow(names: Sequence[str], room: int) -> list[tuple[str, int, int, int]]:
    """(name, left, row, width) for labels laid out like words."""
    places, left, row = [], PAD, 0
    for name in names:
        width = text_width(name, 11) + 10
        if left > PAD and left + width > room - PAD:
            left, row = PAD, row + 1
        places.append((name, left, row, width))
        left += width + 3
    return places


def _legible(colour: str) -> drawing.Colour:
    """A player's own colour, lightened so that even black or pure blue shows on the dark panel."""
    red, green, blue = ImageColor.getrgb(colour)[:3]
    return mix((red, green, blue), BRIGHT, 0.25)
