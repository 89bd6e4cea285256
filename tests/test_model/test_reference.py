"""Every case in a folder of vectors from the published Multics code: tests/reference, or $MPWAN_REFERENCE."""

import json
import os
from pathlib import Path

import pytest
import torch
from reference_inputs import check_inputs_folder
from safetensors.torch import load_file
from tiny import sampler_of
from vectors import tensors

from multiplayer_wan.generation.sampler import schedule
from multiplayer_wan.model.config import PUBLISHED
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.transformer import Transformer

FOLDER = Path(os.environ.get("MPWAN_REFERENCE") or Path(__file__).parents[1] / "reference")
PATTERNS = ("forward_*.safetensors", "rollout_*.safetensors", "inputs/*players/")
TOLERANCE = {"atol": 1e-4, "rtol": 0}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def cases(pattern):
    return pytest.mark.parametrize("path", sorted(FOLDER.glob(pattern)), ids=lambda path: path.name)


def load_case(path):
    case = load_file(path)
    tiny = json.loads((FOLDER / "tiny/config.json").read_text())
    height, width = case["in.latents" if "in.latents" in case else "in.noise"].shape[-2:]
    config = PUBLISHED.replace(
        **{name: tiny[name] for name in ("dim", "ffn_dim", "text_dim", "freq_dim")},
        heads=tiny["num_heads"],
        layers=tiny["num_layers"],
        window=int(case["in.window"]),
        height=16 * height,
        width=16 * width,
    )
    transformer = Transformer(config)
    transformer.load_state_dict(tensors(FOLDER / "tiny/weights.safetensors"))
    controls = Controls.of_clip(
        config,
        buttons=case["in.keyboard"].numpy(),
        axes=case["in.mouse"].numpy(),
        camera=case["in.camera"].numpy(),
        membership=case["in.membership"].numpy(),
        codes=case["in.vertex_ids"].numpy(),
    )
    return {name: tensor.to(DEVICE) for name, tensor in case.items()}, transformer.to(DEVICE), controls


@pytest.mark.parametrize("pattern", PATTERNS)
def test_there_are_cases(pattern):
    assert list(FOLDER.glob(pattern)), f"no {pattern} under {FOLDER}"


@cases(PATTERNS[0])
def test_forward(path):
    case, transformer, controls = load_case(path)
    velocity = transformer.predict(
        case["in.latents"][None], case["in.timesteps"][None], controls, case["in.context"][None]
    )
    torch.testing.assert_close(velocity[0], case["out.velocity"], **TOLERANCE)


@pytest.mark.parametrize("compile", [False, True], ids=["eager", "compiled"])
@cases(PATTERNS[1])
def test_rollout(path, compile):
    """From chunk 1 on: chunk 0 depends on the release's priming pass, so it is taken as given."""
    case, transformer, controls = load_case(path)
    expected = case["out.latents"]
    sampler = sampler_of(
        transformer,
        case["in.context"],
        case.get("in.negative_context"),
        steps=int(case["in.steps"]),
        guidance=float(case["in.cfg_scale"]),
        compile=compile,
    )
    chunks = [
        sampler(controls[f : f + 3], case["in.noise"][:, :, f : f + 3], None if f else expected[:, :, :3])
        for f in range(0, len(controls), 3)
    ]
    assert len(chunks) > 1
    torch.testing.assert_close(torch.cat(chunks, 2), expected, **TOLERANCE)


@cases(PATTERNS[2])
def test_inputs(path):
    check_inputs_folder(path)


def test_timesteps():
    released = json.loads((FOLDER / "tiny/config.json").read_text())["released"]
    assert schedule(PUBLISHED, released["steps"])[1].tolist() == released["timesteps"]
