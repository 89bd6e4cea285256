"""Multics' precomputed clips, made from reference case 4_01."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from bundles import INPUTS
from vectors import tensors

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.importers import ImportJob, run_importer
from multiplayer_wan.footage.opencs2 import OPENCS2
from multiplayer_wan.footage.segments import Segment, read_part
from multiplayer_wan.model.conditioning import Conditioner
from multiplayer_wan.model.config import PUBLISHED
from multiplayer_wan.model.controls import Controls

CASE = tensors(INPUTS / "4players/4_01/expected.safetensors")
LATENTS = torch.randn(4, 48, 42, 2, 4, generator=torch.Generator().manual_seed(0)).bfloat16()


def write_precomputed(folder, relative_cameras=False, without=()):
    shutil.copytree(INPUTS / "4players/4_01", folder / "4_01")
    pd.read_csv(INPUTS / "4players/train.csv").drop(columns=list(without)).to_csv(folder / "train.csv", index=False)
    for player in range(4):
        absolute = {"c2w_abs": CASE["clip.camera_to_world"][player]}
        files = {
            "latent": LATENTS[player].clone(),
            "action": {name: CASE[f"clip.{name}"][player] for name in ("keyboard", "mouse")},
            "camera": CASE["model.camera_pose"][player] if relative_cameras else absolute,
        }
        for name, content in files.items():
            torch.save(content, folder / f"4_01/player={player:02d}/video_0.{name}.pt")
    return folder


@pytest.mark.parametrize(
    ("relative", "without"), [(False, ()), (False, ["group_path"]), (True, ["grouping_state_path"]), (True, ())]
)
def test_an_imported_clip_gives_the_published_inputs(tmp_path, relative, without):
    source = write_precomputed(tmp_path / "theirs", relative, without)
    assert run_importer(ImportJob(str(source), tmp_path / "data"), "multics").added == ["0-custom-round00/0"]
    path = tmp_path / "data/0-custom-round00/000000.safetensors"
    segment = Segment.read(path)
    conditioner = Conditioner(PUBLISHED, OPENCS2, OPENCS2, segment.states[: segment.lead_in])
    controls, _ = conditioner.advance(segment.actions[:164], segment.states[segment.lead_in :])
    case = {name: CASE[f"model.{name}"].numpy() for name in ("keyboard", "mouse", "camera_pose", "membership")}
    buttons, axes, camera, membership = case.values()
    expected = Controls.of_clip(
        PUBLISHED, buttons=buttons, axes=axes, camera=camera, membership=membership, codes=np.arange(4)
    )
    for name in ("buttons", "axes", "camera"):
        np.testing.assert_allclose(getattr(controls, name), getattr(expected, name), atol=2e-6)
    assert np.array_equal(controls.membership[0] if "group_path" in without else segment.membership, membership)
    assert torch.equal(read_part(path, "latents", [2]), LATENTS[2:3].transpose(1, 2))
    assert run_importer(ImportJob(str(source), tmp_path / "data"), "multics").added == []


def test_a_faulty_file_is_named(tmp_path):
    source = write_precomputed(tmp_path / "theirs")
    torch.save(LATENTS[0, :, :30], source / "4_01/player=02/video_0.latent.pt")
    with pytest.raises(InputError, match=r"line 2: .*player=02/video_0\.latent\.pt: expected a tensor of shape"):
        run_importer(ImportJob(str(source), tmp_path / "data"), "multics")
    assert not (tmp_path / "data").exists()
