"""A Doom map's shape. The map is a set of sectors: floor plans, each with one floor height and one ceiling height."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np


@dataclass(frozen=True, eq=False)
class Sector:
    floor: float
    ceiling: float
    lines: np.ndarray  # float64 [lines, 2, 2]: the outline and those of any holes, in no order

    def contains(self, points: np.ndarray) -> np.ndarray:
        """bool [...] for `points` [..., 2]: an odd number of lines lie to the left."""
        inside = np.zeros(points.shape[:-1], bool)
        for line in self.lines[self.lines[:, 0, 1] != self.lines[:, 1, 1]]:
            spans = (line[0, 1] <= points[..., 1]) != (line[1, 1] <= points[..., 1])
            inside ^= spans & (_x_at(line, points[..., 1]) < points[..., 0])
        return inside

    @cached_property
    def trapezoids(self) -> np.ndarray:
        """float64 [pieces, 4, 2], anticlockwise: the floor plan, cut at its corners into convex pieces."""
        heights = self.lines[..., 1]
        reach: dict[tuple[int, int], list[list[float]]] = defaultdict(list)  # the spans in y between two lines
        for low, high in pairwise(np.unique(heights)):
            crossing = np.flatnonzero((heights.min(1) <= low) & (heights.max(1) >= high)).tolist()
            ordered = sorted(crossing, key=lambda line: float(_x_at(self.lines[line], (low + high) / 2)))
            for sides in zip(ordered[::2], ordered[1::2], strict=False):
                if reach[sides] and reach[sides][-1][1] == low:
                    reach[sides][-1][1] = high
                else:
                    reach[sides].append([low, high])
        corners = [
            (_x_at(self.lines[line], y), y)
            for (left, right), spans in reach.items()
            for low, high in spans
            for line, y in ((left, low), (right, low), (right, high), (left, high))
        ]
        return np.array(corners, np.float64).reshape(-1, 4, 2)


def _x_at(line: np.ndarray, y: np.ndarray | float) -> np.ndarray:
    (x1, y1), (x2, y2) = line
    return x1 + (x2 - x1) * (y - y1) / (y2 - y1)


def level_triangles(sectors: Sequence[Sector]) -> np.ndarray:
    """float64 [triangles, 3, 3]: the floors, ceilings and walls around the open space, facing into it."""
    open_sectors = [sector for sector in sectors if sector.ceiling > sector.floor]
    beside = defaultdict(list)
    for sector in open_sectors:
        for line in sector.lines:
            beside[line.tobytes()].append(sector)

    quads: list[list[tuple[float, ...]]] = []
    for sector in open_sectors:
        for piece in sector.trapezoids:
            quads.append([(x, y, sector.floor) for x, y in piece])
            quads.append([(x, y, sector.ceiling) for x, y in piece[::-1]])
        along = sector.lines[:, 1] - sector.lines[:, 0]
        to_the_right = along[:, ::-1] * (1, -1) / np.linalg.norm(along, axis=1, keepdims=True)
        faces_right = sector.contains(sector.lines.mean(1) + 0.01 * to_the_right)
        for line, forwards in zip(sector.lines, faces_right, strict=True):
            start, end = line if forwards else line[::-1]
            walls = [(sector.floor, sector.ceiling)]
            for other in beside[line.tobytes()]:
                if other is not sector:  # open, but for a step below and a lintel above
                    step, lintel = np.clip((other.floor, other.ceiling), sector.floor, sector.ceiling)
                    walls = [(sector.floor, step), (lintel, sector.ceiling)]
            quads += [[(*start, low), (*end, low), (*end, high), (*start, high)] for low, high in walls]
    triangles = np.array(quads)[:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3, 3)
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    return triangles[np.linalg.norm(normals, axis=1) > 1e-6]
