"""An evaluation for a terminal: each measure, its interval, then its baselines."""

from typing import Any

from multiplayer_wan.evaluation.glossary import MEASURES, YARDSTICKS, missing_lines, number


def summary(results: dict[str, Any]) -> str:
    lines = [results["checkpoint"]]
    for key in MEASURES:
        names = [name for name in YARDSTICKS if results.get(f"{key}_{name}") is not None]
        others = ", ".join(f"{name} {number(results[f'{key}_{name}'])}" for name in names)
        if results[key] is not None:
            interval = " to ".join(map(number, results["intervals"].get(key, ())))
            lines.append(f"{key:<20}{number(results[key]):>8}  {interval and f'({interval})':<18} {others}")
    minutes = results["takes"].get("recorded", {}).get("by_minute", {})
    curves = {key: minutes[key] for key in MEASURES if len(minutes.get(key, ())) > 1 and results[key] is not None}
    for name, values in (*curves.items(), *(results["endurance"] or {}).get("by_minute", {}).items()):
        lines.append(f"{name} by minute: {' '.join(number(value) or '-' for value in values)}")
    return "\n".join([*lines, *(f"Not measured: {line}" for line in missing_lines(results["missing"]))])
