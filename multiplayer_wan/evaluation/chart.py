"""Curves over time, as inline SVG."""

from collections.abc import Callable, Mapping, Sequence
from html import escape

import numpy as np

from multiplayer_wan.evaluation.glossary import number

Curves = Mapping[str, Sequence[float | None]]


def chart(title: str, unit: str, curves: Curves, text: Callable[[float], str] = number, from_zero: bool = False) -> str:
    """`curves` are by colour, and the first lies on top. With no value there is no chart."""
    values = [value for curve in curves.values() for value in curve if value is not None]
    if not values:
        return ""
    low, high, count = 0 if from_zero else min(values), max(values), max(map(len, curves.values()))
    high = high if high > low else low + 1
    xs = 60 + 285 * (np.arange(count) + 0.5) / count

    def y(value: float) -> float:
        return round(165 - 150 * (value - low) / (high - low), 1)

    parts = [
        f'<path d="M55 {y(mark)}H350" stroke="#ddd"/><text x="50" y="{y(mark) + 4}" text-anchor="end">'
        f"{text(mark)}</text>"
        for mark in np.linspace(low, high, 5)
    ]
    parts += [
        f'<text x="{xs[at]:.0f}" y="182" text-anchor="middle">{at + 1}</text>'
        for at in range(0, count, -(-count // 10))
    ]
    for colour, curve in reversed(list(curves.items())):
        points = [(f"{x:.1f}", y(value)) for x, value in zip(xs, curve, strict=False) if value is not None]
        line = " ".join(f"{x},{height}" for x, height in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="1.8"/>')
        parts += [f'<circle cx="{x}" cy="{height}" r="2.2" fill="{colour}"/>' for x, height in points]
    parts.append(f'<text x="202" y="197" text-anchor="middle">{unit}</text>')
    return f'<figure><figcaption>{escape(title)}</figcaption><svg viewBox="0 0 360 200">{"".join(parts)}</svg></figure>'
