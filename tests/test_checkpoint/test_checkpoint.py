"""The published layouts, our own format, and the Hub."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from bundles import FOOTAGE, INPUTS, TESTS, TINY_WEIGHTS
from diffsynth.configs import MODEL_CONFIGS
from diffsynth.core.loader.file import hash_state_dict_keys
from diffsynth.models.wan_video_text_encoder import HuggingfaceTokenizer, WanTextEncoder
from hub_server import Repository
from huggingface_hub import constants
from tiny import random_clip, random_inputs
from vectors import tensors

from multiplayer_wan import Game, WorldModel, read_scenes
from multiplayer_wan.checkpoint import multics as published
from multiplayer_wan.checkpoint import wan as wan_files
from multiplayer_wan.checkpoint.adapt import shapes
from multiplayer_wan.checkpoint.weights import Weights
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.video.ffmpeg import probe
from multiplayer_wan.model.adapters import owner
from multiplayer_wan.model.config import PUBLISHED

SMALL = {"height": 32, "width": 64, "device": "cpu", "dtype": torch.float32}


def same_weights(one, other):
    torch.testing.assert_close(one.transformer.state_dict(), other.transformer.state_dict(), atol=0, rtol=0)
    return (one.config, one.game) == (other.config, other.game)


def fingerprint_of(model_name, weights):
    return any(
        (entry["model_name"], entry["model_hash"]) == (model_name, hash_state_dict_keys(weights))
        for entry in MODEL_CONFIGS
    )


def test_the_full_size_model_has_the_published_keys_and_shapes():
    expected = json.loads((TESTS / "reference/published_keys.json").read_text())["keys"]
    assert {key: list(tensor.shape) for key, tensor in shapes(PUBLISHED).items()} == expected


def test_the_full_size_parts_have_diffsynths_fingerprints(monkeypatch, wan):
    """Through the real loaders, which must work the sizes out from full-size tensors."""
    backbone = {key: tensor for key, tensor in shapes(PUBLISHED).items() if not owner(key)}
    assert hash_state_dict_keys(backbone) == "1f5ab7703c6fc803fdded85ff040c316"
    with torch.device("meta"):
        files = {"Wan2.2_VAE": wan_files.empty_vae().model, "models_t5_umt5-xxl-enc-bf16": WanTextEncoder()}
    monkeypatch.setattr(Weights, "read", lambda path: Weights(path, files[path.stem].state_dict()))
    parts, meta = wan_files.WanParts(wan), torch.device("meta")
    vae = parts.codec(meta, torch.bfloat16).vae
    assert fingerprint_of("wan_video_vae", vae.model.state_dict())
    assert float(vae.std.min()) > 0
    with parts.text_encoder(meta, torch.bfloat16) as encode:
        assert fingerprint_of("wan_video_text_encoder", encode.args[0].state_dict())


def test_the_bundle_goes_from_the_hub_to_video(hub, multics, tmp_path, monkeypatch):
    repository = hub.repositories["TencentARC/Multics"] = Repository.of(multics)
    repository.files["examples/large.mp4"] = b"not needed"
    hub.drop_once.add(published.WEIGHTS)
    model = WorldModel.from_pretrained("TencentARC/Multics", **SMALL)
    assert any(path.endswith("model.ckpt") and span for _, path, span in hub.requests), "a dropped download resumes"
    assert not any("large.mp4" in path for _, path, _ in hub.requests)
    assert (model.config.window, model.config.hub_clock) == (21, "list")

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    model = WorldModel.from_pretrained("TencentARC/Multics", **SMALL)
    scene = read_scenes(INPUTS / "10players/inputs.csv", model.config.size, frames=14)["10_01"]
    paths = model.generate(scene, tmp_path / "out", steps=2)
    assert [path.name for path in paths] == [*(f"player={player:02d}.mp4" for player in range(10)), "grid.mp4"]
    assert {len(probe(path).times) for path in paths} == {14}
    np.testing.assert_allclose(np.diff(probe(paths[0]).times), 1 / 32)
    assert hub.requests == []


def test_a_local_copy_never_touches_the_network(hub, multics):
    model = WorldModel.from_pretrained(str(multics), **SMALL)
    next(model.stream(INPUTS / "6players/inputs.csv", frames=2, steps=1))
    with pytest.raises(InputError, match="no such folder"):
        WorldModel.from_pretrained(str(multics / "typo"))
    assert hub.requests == []


def test_weights_stay_mapped_to_their_file(multics):
    weight = WorldModel.from_pretrained(multics, device="cpu", dtype=torch.bfloat16).transformer.head.head.weight
    maps = TESTS.joinpath("/proc/self/maps")
    if not maps.exists():
        pytest.skip("needs /proc")
    spans = [line.split()[0].split("-") for line in maps.read_text().splitlines() if line.endswith("model.ckpt")]
    assert any(int(low, 16) <= weight.data_ptr() < int(high, 16) for low, high in spans)


@pytest.fixture
def bundle(multics, tmp_path):
    return shutil.copytree(multics, tmp_path / "my bundle")


def test_the_wrapper_the_prefix_and_the_settings_are_read(bundle, multics):
    wrapped = {f"pipe.dit.{key}": tensor for key, tensor in tensors(TINY_WEIGHTS).items()}
    torch.save({"state_dict": wrapped, "epoch": 3}, bundle / published.WEIGHTS)
    assert same_weights(WorldModel.from_pretrained(bundle), WorldModel.from_pretrained(multics))
    (bundle / published.SETTINGS).write_text(
        'simplex_gamma: "0.5"\nsimplex_pool_size: "12"\nnum_frame_per_block: "None"'
    )
    config = WorldModel.from_pretrained(bundle).config
    assert (config.code_strength, config.code_pool, config.chunk) == (0.5, 12, 3)


@pytest.mark.parametrize(
    ("key", "tensor", "message"),
    [
        ("blocks.1.self_attn.cam_k.weight", None, "is missing"),
        ("patch_embedding.bias", None, "is missing"),
        ("blocks.0.surprise", torch.zeros(1), "is not part of the model"),
        ("local_hub_embed", torch.zeros(4, 256), r"has shape \[4, 256\] instead of \[5, 256\]"),
    ],
)
def test_a_faulty_key_is_named(bundle, key, tensor, message):
    weights = tensors(TINY_WEIGHTS) | {key: tensor}
    torch.save({name: value for name, value in weights.items() if value is not None}, bundle / published.WEIGHTS)
    with pytest.raises(InputError, match=f"model.ckpt: .*{key} {message}"):
        WorldModel.from_pretrained(bundle)


def test_truncated_and_unsafe_files_are_refused(bundle):
    path = bundle / published.WEIGHTS
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(InputError, match="truncated"):
        WorldModel.from_pretrained(bundle)
    torch.save({"anything": shutil.which}, path)
    with pytest.raises(InputError, match="could run code"):
        WorldModel.from_pretrained(bundle)


def test_our_format_round_trips_and_spares_other_folders(multics, tmp_path):
    model = WorldModel.from_pretrained(multics, **SMALL)
    model.save_pretrained(tmp_path / "saved")
    again = WorldModel.from_pretrained(tmp_path / "saved", device="cpu", dtype=torch.float32)
    again.save_pretrained(tmp_path / "saved")  # over the file that it is mapped from
    assert same_weights(again, model)
    assert again.base == str(multics)
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        model.save_pretrained(tmp_path)
    config = tmp_path / "saved/config.json"
    config.write_text(config.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(InputError, match="newer than this release"):
        WorldModel.from_pretrained(tmp_path / "saved")


def test_a_new_model_from_wan_ignores_actions_and_cameras_until_trained(wan):
    model = WorldModel.from_wan(Game.load(FOOTAGE / "game.yaml"), wan, **SMALL)
    clip, other = random_clip(model.config), random_clip(model.config, seed=1)
    outputs = [
        model.transformer.predict(*random_inputs(model.config, clip | changes))
        for changes in ({}, {name: other[name] for name in ("buttons", "axes", "camera")})
    ]
    torch.testing.assert_close(*outputs, atol=0, rtol=0)
    block = model.transformer.blocks[1]
    assert torch.equal(
        block.action_temporal_attn.k.weight, tensors(TINY_WEIGHTS)["blocks.1.self_attn.k.weight"].float()
    )
    with pytest.raises(InputError, match="need fine-tuning"):
        WorldModel.from_pretrained(wan)


def test_captions_are_encoded_as_diffsynth_does(multics, wan):
    captions = ["a  stone &amp; yard", "", "b", "a  stone &amp; yard"]
    ours = WorldModel.from_pretrained(multics, **SMALL).encode_text(captions)
    encoder = WanTextEncoder(vocab=40, dim=32, dim_attn=16, dim_ffn=24, num_heads=2, num_layers=2).eval()
    encoder.load_state_dict(torch.load(wan / "models_t5_umt5-xxl-enc-bf16.pth"))
    ids, mask = HuggingfaceTokenizer(str(wan / "google/umt5-xxl"), 512, "whitespace")(captions, return_mask=True)
    torch.testing.assert_close(ours, encoder(ids, mask) * mask[..., None])
    assert mask.sum(1).tolist() == [16, 1, 3, 16]


def test_push_then_load_by_id(hub, multics):
    hub.repositories["TencentARC/Multics"] = Repository.of(multics)
    model = WorldModel.from_pretrained(multics, **SMALL)
    with pytest.raises(InputError, match="its base is the folder"):
        model.push_to_hub("me/game")
    model.push_to_hub("me/game", base="TencentARC/Multics")
    pushed = hub.repositories["me/game"]
    assert pushed.private
    assert b"base_model: TencentARC/Multics" in pushed.files["README.md"]
    assert not any(str(multics).encode() in content for content in pushed.files.values())
    assert same_weights(WorldModel.from_pretrained("me/game", device="cpu", dtype=torch.float32), model)

    hub.repositories["me/open"] = Repository(private=False)
    with pytest.raises(InputError, match="is public"):
        replace(model, base="TencentARC/Multics").push_to_hub("me/open")
    assert hub.repositories["me/open"].files == {}


def test_a_missing_gated_or_unreachable_repository_says_what_to_do(hub, multics, monkeypatch):
    hub.repositories["some/gated"] = replace(Repository.of(multics), gated=True)
    with pytest.raises(InputError, match=r"check the spelling.*hf auth login"):
        WorldModel.from_pretrained("some/typo")
    with pytest.raises(InputError, match="accept its terms"):
        WorldModel.from_pretrained("some/gated")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="go online"):
        WorldModel.from_pretrained("some/other")
