"""An evaluation as one HTML file that needs nothing else."""

import base64
import io
import tempfile
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from multiplayer_wan.evaluation.evaluate import Evaluation
from multiplayer_wan.evaluation.rollouts import evenly
from multiplayer_wan.footage.fit import fit_frames
from multiplayer_wan.footage.video import VideoWriter

MEASURES = {
    "psnr": "PSNR, dB ↑",
    "ssim": "SSIM ↑",
    "detail": "Detail, of the real footage's",
    "frechet": "Fréchet distance ↓",
    "opponent_recall": "Opponent recall, relative ↑",
    "opponent_false_rate": "Frames with a false opponent ↓",
    "action_recovery": "Action recovery, relative ↑",
}
TAKES = {
    "recorded": ("Recorded poses", "#0072b2"),
    "predicted": ("Predicted poses", "#d55e00"),
    "real": ("Real footage", "#009e73"),
    "frozen": ("Frozen first frame", "#777777"),
    "mean_image": ("Mean image", "#cc79a7"),
    "removed": ("Opponents removed", "#b8860b"),
    "swapped": ("Views swapped", "#56b4e9"),
}
FIGURES = {
    "opponents_found_real": "Tall opponents that the detector finds in real footage",
    "action_score_real": "The probe's score on real footage",
    "action_recovery_shuffled": "Action recovery with shuffled actions",
    "position_error": "The simulator's position error",
    "position_error_baseline": "The same for a model that ignores walls",
}
VIEWS, VIEW_WIDTH, STILLS = 4, 256, 4
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1140px; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums }
td, th { padding: .3em .7em; border-bottom: 1px solid #ddd; text-align: right }
th:first-child { text-align: left; white-space: nowrap }
.views { display: flex; gap: .6em; margin: .5em 0 1em } .views > :last-child { flex: 1; min-width: 0 }
.views div { display: grid; align-items: center; width: 5.5em } img, video { image-rendering: pixelated }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(330px, 1fr)); gap: 1em }
figure { margin: 0 } svg text { font-size: 11px; fill: #555 } .key span { margin-right: 1.2em; white-space: nowrap }
h1, p { overflow-wrap: anywhere }
"""

Curves = Mapping[str, Sequence[float | None]]


def report(evaluation: Evaluation) -> str:
    results = evaluation.results
    takes = {name: results["takes"][name] for name in TAKES if name in results["takes"]}
    title = escape(f"{results['checkpoint']} on {results['dataset']}")
    options = escape(", ".join(f"{name} {value}" for name, value in results["options"].items() if value is not None))
    scores = {label: [take.get(measure) for take in takes.values()] for measure, label in MEASURES.items()}
    charts = [
        _chart(label, "second", {name: take["by_second"].get(measure, ()) for name, take in takes.items()})
        for measure, label in MEASURES.items()
    ]
    key = "".join(f'<span><b style="color:{TAKES[name][1]}">━</b> {TAKES[name][0]}</span> ' for name in takes)
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{STYLE}</style>
<h1>{title}</h1>
<p>Rollouts: {len(results["rollouts"])}. Frames scored: {takes["real"]["frames"]}. Options: {options}.</p>
{_table([TAKES[name][0] for name in takes], scores)}
{_table([], {label: [results[name]] for name, label in FIGURES.items()})}
<h2>The first rollout</h2>{_views(evaluation.example, results["fps"])}
<h2>By time into the rollout</h2><p class="key">{key}</p><div class="charts">{"".join(charts)}</div>
{_by_action(takes)}{_endurance(results["endurance"])}{_missing(results["missing"])}</html>
"""


def _table(columns: Sequence[str], rows: Curves) -> str:
    head = "".join(f"<th>{escape(column)}</th>" for column in columns)
    body = [
        f"<tr><th>{escape(label)}</th>{''.join(f'<td>{_number(value)}</td>' for value in values)}</tr>"
        for label, values in rows.items()
        if any(value is not None for value in values)
    ]
    return f"<table>{head and f'<tr><th></th>{head}</tr>'}{''.join(body)}</table>"


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:z.{3 if abs(value) < 10 else 2 if abs(value) < 100 else 0}f}"


def _views(example: dict[str, np.ndarray], fps: float) -> str:
    """A row for the real footage and for each pose mode: the first players as a video, and one player as stills."""
    players, frames, height, width, _ = example["real"].shape
    size = (height, width) if width <= VIEW_WIDTH else (round(height * VIEW_WIDTH / width), VIEW_WIDTH)
    zoom = max(1, VIEW_WIDTH // width)  # or the browser would smooth the pixels, and the video's colours bleed
    views = np.stack([fit_frames(take[:VIEWS], size) for take in example.values()])

    def tiled(tiles: np.ndarray) -> np.ndarray:
        tiles = np.pad(tiles, ((0, 0), (0, 0), (0, 2), (0, 2), (0, 0)), constant_values=255)
        return np.vstack([np.hstack(list(row)) for row in tiles]).repeat(zoom, 0).repeat(zoom, 1)

    with tempfile.TemporaryDirectory() as folder:
        with VideoWriter(path := Path(folder) / "views.mp4", fps, crf=20) as writer:
            for frame in range(frames):
                writer.write(tiled(views[:, :, frame])[None])
        video = base64.b64encode(path.read_bytes()).decode()
    moments = evenly(frames, STILLS)
    Image.fromarray(tiled(views[:, 0, moments])).save(file := io.BytesIO(), "png")
    labels = f"<div>{''.join(f'<span>{TAKES[name][0]}</span>' for name in example)}</div>"
    return f"""<p>Players 0 to {min(players, VIEWS) - 1}, from left to right.</p>
<section class="views">{labels}<video controls autoplay loop muted
src="data:video/mp4;base64,{video}"></video></section>
<p>Player 0 after {", ".join(f"{moment / fps:.1f}" for moment in moments)} seconds.</p>
<section class="views">{labels}<img alt="Real and generated views"
src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"></section>"""


def _chart(title: str, unit: str, curves: Curves, from_zero: bool = False) -> str:
    values = [value for curve in curves.values() for value in curve if value is not None]
    if not values:
        return ""
    low, high, count = 0 if from_zero else min(values), max(values), max(map(len, curves.values()))
    low, high = (low, high) if high > low else (low - 0.5, high + 0.5)
    xs = 60 + 285 * (np.arange(count) + 0.5) / count

    def y(value: float) -> float:
        return round(165 - 150 * (value - low) / (high - low), 1)

    parts = [
        f'<path d="M55 {y(level)}H350" stroke="#ddd"/><text x="50" y="{y(level) + 4}" text-anchor="end">'
        f"{_number(level)}</text>"
        for level in np.linspace(low, high, 4)
    ]
    parts += [
        f'<text x="{xs[at]:.0f}" y="182" text-anchor="middle">{at + 1}</text>'
        for at in range(0, count, -(-count // 10))
    ]
    for name, curve in reversed(list(curves.items())):  # the model's lie on top
        points = [(f"{x:.1f}", y(value)) for x, value in zip(xs, curve, strict=False) if value is not None]
        colour, line = TAKES[name][1], " ".join(f"{x},{height}" for x, height in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="1.8"/>')
        parts += [f'<circle cx="{x}" cy="{height}" r="2.2" fill="{colour}"/>' for x, height in points]
    parts.append(f'<text x="202" y="197" text-anchor="middle">{unit}</text>')
    return f'<figure><figcaption>{escape(title)}</figcaption><svg viewBox="0 0 360 200">{"".join(parts)}</svg></figure>'


def _by_action(takes: dict[str, Any]) -> str:
    scores = {TAKES[name][0]: take["by_action"] for name, take in takes.items() if "by_action" in take}
    if not scores:
        return ""
    rows = {label: list(actions.values()) for label, actions in scores.items()}
    return "<h2>The probe's score for each action</h2>" + _table(list(takes["real"]["by_action"]), rows)


def _endurance(endurance: dict[str, Any] | None) -> str:
    if endurance is None:
        return ""
    minutes = endurance["by_minute"]
    distances = {"predicted": minutes["frechet"], "real": [endurance["frechet_real"]] * len(minutes["frechet"])}
    memory = _chart("Resident memory, MiB", "minute", {"predicted": minutes["resident_mib"]}, from_zero=True)
    frechet = _chart("Fréchet distance ↓, beside real footage's", "minute", distances, from_zero=True)
    return f'<h2>Endurance</h2><div class="charts">{frechet}{memory}</div>'


def _missing(missing: dict[str, str]) -> str:
    items = [f"<li>{escape(line)}</li>" for line in missing_lines(missing)]
    return f"<h2>Not measured</h2><ul>{''.join(items)}</ul>" if items else ""


def missing_lines(missing: dict[str, str]) -> list[str]:
    """A line for each reason, with the measures that it applies to, but not their baselines."""
    keys: dict[str, list[str]] = {}
    for key, reason in missing.items():
        if not any(key.startswith(f"{other}_") for other in keys.setdefault(reason, [])):
            keys[reason].append(key)
    return [f"{', '.join(names)}: {reason}" for reason, names in keys.items()]


def summary(results: dict[str, Any]) -> str:
    """The same figures for a terminal: each measure, then its baselines."""
    lines = []
    for measure in (*MEASURES, "position_error"):
        names = [name for name in (*TAKES, "shuffled", "baseline") if results.get(f"{measure}_{name}") is not None]
        others = ", ".join(f"{name} {_number(results[f'{measure}_{name}'])}" for name in names)
        if results[measure] is not None:
            lines.append(f"{measure:<20}{_number(results[measure]):>8}   {others}")
    for name, values in results["endurance"]["by_minute"].items() if results["endurance"] else ():
        lines.append(f"{name} by minute: {' '.join(_number(value) or '-' for value in values)}")
    return "\n".join([*lines, *(f"Not measured: {line}" for line in missing_lines(results["missing"]))])
