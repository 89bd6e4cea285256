"""Evaluations of one dataset as one HTML file that needs nothing else."""

import base64
import io
import tempfile
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from multiplayer_wan.evaluation.chart import chart
from multiplayer_wan.evaluation.evaluate import MODES, Evaluation, trained_on_warning
from multiplayer_wan.evaluation.glossary import MEASURES, YARDSTICKS, missing_lines, number
from multiplayer_wan.evaluation.rollouts import evenly
from multiplayer_wan.footage.video import VideoWriter
from multiplayer_wan.footage.video.fit import fit_frames

MODE_TITLES = {"recorded": "on recorded poses", "predicted": "from actions alone"}
MODEL_COLOURS = ("#0072b2", "#d55e00", "#7b3294", "#e69f00", "#56b4e9", "#8c510a")
YARDSTICK_COLOURS = {"real": "#009e73", "mean_image": "#e3b5cf", "frozen": "#aaaaaa"}
VIEW_WIDTH, STILLS = 256, 4
MOST_SECONDS = 120  # on a chart; longer rollouts are shown by the minute
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1140px; margin: 2em auto; padding: 0 1em; color: #222 }
.table { overflow-x: auto } table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums }
td, th { padding: .4em .7em; border-bottom: 1px solid #ddd; text-align: right; vertical-align: top }
td { white-space: nowrap } th:first-child { text-align: left; min-width: 15em }
small { color: #555; font-weight: normal } .warning { background: #fff0c8; padding: .6em 1em }
.views { display: flex; gap: .6em; margin: .5em 0 1em } .views > :last-child { min-width: 0; align-self: start }
.views div { display: grid; grid-auto-rows: 1fr; align-items: center; flex: 0 0 10em }
img, video { image-rendering: pixelated }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(330px, 1fr)); gap: 1em }
figure { margin: 0 } svg text { font-size: 11px; fill: #555 } .key span { margin-right: 1.2em; display: inline-block }
h1, p, li, th, .views { overflow-wrap: anywhere } h1 { font-size: 1.5em }
"""


class _Run(NamedTuple):
    """One checkpoint in one pose mode."""

    evaluation: Evaluation
    mode: str
    colour: str

    @property
    def take(self) -> dict[str, Any]:
        return self.evaluation.results["takes"][self.mode]

    @property
    def label(self) -> str:
        return f"{escape(self.evaluation.results['checkpoint'])}<br><small>{MODE_TITLES[self.mode]}</small>"


def report(*evaluations: Evaluation) -> str:
    results = [evaluation.results for evaluation in evaluations]
    first, pairs = results[0], [(one, mode) for one in evaluations for mode in MODES if mode in one.example]
    runs = [_Run(*pair, _colour(at)) for at, pair in enumerate(pairs)]
    title = escape(f"{', '.join(one['checkpoint'] for one in results)} on {first['dataset']}")
    warnings = "".join(
        f'<p class="warning">{escape(trained_on_warning(one["checkpoint"], one["trained_on"]))}.</p>'
        for one in results
        if one["trained_on"]
    )
    seconds = max(rollout["frames"] - 1 for rollout in first["rollouts"]) / first["fps"]
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{STYLE}</style>
<h1>{title}</h1>{warnings}
<p>In a rollout, a model is given one real frame of each player's view and generates all the later ones.
<b>On recorded poses</b> it is told where each player really stood, so its frames should match the real ones.
<b>From actions alone</b> its simulator moves the players, and that match drifts away from the real one.
Rollouts: {len(first["rollouts"])}, of up to {seconds:g} s. Frames scored: {first["takes"]["real"]["frames"]:,}.</p>
<h2>Scores</h2>
<p>↑ means that more is better, and ↓ less. Under a score is its 95% interval, from resampling whole rollouts: it needs
two, and is too narrow with only a few. The <b>floor</b> is what is scored with no model, such as by the average of the
real frames (mean image) or by holding the first one (frozen frame). The <b>ceiling</b> is the best to hope for.</p>
{_scores(runs, results)}
<h2>The first rollout, real and generated</h2>{_views(evaluations[0].example["real"], runs, first["fps"])}
<h2>By time into the rollout</h2>{_curves(runs, first, "minute" if seconds > MOST_SECONDS else "second")}
{_by_action(runs)}{"".join(map(_endurance, results))}{"".join(map(_notes, results))}</html>
"""


def _colour(at: int) -> str:
    return MODEL_COLOURS[at] if at < len(MODEL_COLOURS) else f"hsl({137.5 * at} 60% 35%)"


def _table(columns: Iterable[str], rows: Iterable[Sequence[str]]) -> str:
    """From HTML. A row begins with its heading."""
    head = "".join(f"<th>{column}</th>" for column in ("", *columns))
    body = "".join(f"<tr><th>{row[0]}</th>{''.join(f'<td>{cell}</td>' for cell in row[1:])}</tr>" for row in rows)
    return f'<div class="table"><table><tr>{head}</tr>{body}</table></div>'


def _scores(runs: list[_Run], results: list[dict[str, Any]]) -> str:
    def score(run: _Run, key: str) -> str:
        value = run.take.get(key, run.evaluation.results[key] if key == "position_error" else None)
        interval = " to ".join(map(MEASURES[key].text, run.take["intervals"].get(key, ())))
        return "" if value is None else f"<b>{MEASURES[key].text(value)}</b><br><small>{interval}</small>"

    def yardstick(key: str, name: str) -> str:
        values = [MEASURES[key].text(one[f"{key}_{name}"]) for one in results]
        shown = values if name == "chance" else list(filter(None, values))[:1]  # only chance depends on the model
        return f"<small>{YARDSTICKS[name]}</small> {' / '.join(one or '-' for one in shown)}" if any(shown) else ""

    rows = []
    for key, measure in MEASURES.items():
        if any(scores := [score(run, key) for run in runs]):
            floors = "<br>".join(filter(None, (yardstick(key, name) for name in measure.floors)))
            heading = f"{measure.title}<br><small>{measure.meaning}</small>"
            rows.append([heading, *scores, floors, measure.best or yardstick(key, "real")])
    return _table([*(run.label for run in runs), "Floor", "Ceiling"], rows)


def _views(real: np.ndarray, runs: list[_Run], fps: float) -> str:
    """A row for the real footage and for each run: the first players as a video, and one player as stills."""
    players, frames, height, width, _ = real.shape
    size = (height, width) if width <= VIEW_WIDTH else (round(height * VIEW_WIDTH / width), VIEW_WIDTH)
    zoom = max(1, VIEW_WIDTH // width)  # or the browser would smooth the pixels, and the video's colours bleed
    views = np.stack([fit_frames(take, size) for take in (real, *(run.evaluation.example[run.mode] for run in runs))])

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
    generated = "".join(f"<span><b>Generated</b> by<br>{run.label}</span>" for run in runs)
    labels = f"<div><span><b>Real</b> footage</span>{generated}</div>"
    return f"""<p>The views of players 0 to {players - 1}, from left to right.</p>
<section class="views">{labels}<video controls autoplay loop muted
src="data:video/mp4;base64,{video}"></video></section>
<p>Player 0's view after {", ".join(f"{moment / fps:.1f}" for moment in moments)} seconds.</p>
<section class="views">{labels}<img alt="Real views in the top row, and generated ones below"
src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"></section>"""


def _curves(runs: list[_Run], results: dict[str, Any], unit: str) -> str:
    lines = [(run.colour, run.label.replace("<br>", " "), run.take) for run in runs]
    lines += [(colour, YARDSTICKS[name], results["takes"][name]) for name, colour in YARDSTICK_COLOURS.items()]
    legend = "".join(f'<span><b style="color:{colour}">━</b> {label}</span> ' for colour, label, _ in lines)
    charts = []
    for key, measure in MEASURES.items():
        curves = {colour: take[f"by_{unit}"].get(key, ()) for colour, _, take in lines}
        charts.append(chart(measure.title, unit, curves, measure.text, from_zero=measure.is_share))
    return f'<p class="key">{legend}</p><div class="charts">{"".join(charts)}</div>'


def _by_action(runs: list[_Run]) -> str:
    if not (probed := [run for run in runs if "by_action" in run.take]):
        return ""
    real = probed[0].evaluation.results["takes"]["real"]["by_action"]
    scores = [*((run.label, run.take["by_action"]) for run in probed), ("Real footage", real)]
    rows = [[label, *(number(actions.get(name)) for name in real)] for label, actions in scores]
    return f"""<h2>Can each action be seen?</h2><p>How well a trained probe reads it from the video: 1 if it matches
the log, and 0 by chance. Real footage is the ceiling.</p>{_table(map(escape, real), rows)}"""


def _endurance(results: dict[str, Any]) -> str:
    if (endurance := results["endurance"]) is None:
        return ""
    minutes, ours = endurance["by_minute"], MODEL_COLOURS[0]
    real = {YARDSTICK_COLOURS["real"]: [endurance["frechet_real"]] * len(minutes["frechet"])}
    memory = chart("Resident memory, MiB", "minute", {ours: minutes["resident_mib"]}, from_zero=True)
    frechet = chart(MEASURES["frechet"].title, "minute", {ours: minutes["frechet"]} | real, from_zero=True)
    return f"""<h2>Endurance of {escape(results["checkpoint"])}</h2><p>One long rollout from actions alone, in blue,
beside real footage in green. A rising curve means that the picture decays, or that memory leaks.</p>
<div class="charts">{frechet}{memory}</div>"""


def _notes(results: dict[str, Any]) -> str:
    options = ", ".join(f"{name} {value}" for name, value in results["options"].items() if value not in (None, {}))
    lines = [f"Options: {options}", *(f"Not measured: {line}" for line in missing_lines(results["missing"]))]
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return f"<h2>How {escape(results['checkpoint'])} was run</h2><ul>{items}</ul>"
