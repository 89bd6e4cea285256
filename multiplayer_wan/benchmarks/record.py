"""Times `mpwan record`, from starting the engines to finished files."""

import tempfile
import time
from pathlib import Path

from multiplayer_wan.footage.record.match import Match
from multiplayer_wan.footage.record.recorder import record


def bench_record(
    players: int = 4, seconds: float = 60, seed: int = 0, allow_open_port: bool = False
) -> dict[str, float]:
    """`realtime` is the seconds of one match recorded, with every player's view, per second of waiting."""
    match = Match.parse({"players": players, "seconds": seconds, "seed": seed}, "")
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        record(Path(folder), match, allow_open_port=allow_open_port)
        elapsed = time.perf_counter() - began
    return {"players": players, "seconds": seconds, "wall_seconds": elapsed, "realtime": seconds / elapsed}
