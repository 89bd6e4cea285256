"""Four players' views of a recorded round, from the published weights. Needs a GPU with 46 GiB.

Usage: python inference/four_players.py INPUTS.csv OUT [CHECKPOINT]
"""

import sys
from pathlib import Path

from multiplayer_wan import WorldModel, read_scenes

inputs, out, checkpoint = [*sys.argv[1:], "TencentARC/Multics"][:3]
model = WorldModel.from_pretrained(checkpoint)
for name, scene in read_scenes(inputs, model.config.size, players=4).items():
    print(*model.generate(scene, Path(out) / name), sep="\n")
