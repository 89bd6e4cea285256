"""Tiny folders laid out like the published ones, made of DiffSynth's real classes with random weights."""

import json
import shutil
from pathlib import Path

import torch
from diffsynth.models.wan_video_text_encoder import WanTextEncoder
from diffsynth.models.wan_video_vae import VideoVAE38_
from safetensors.torch import save_file
from transformers import T5Tokenizer
from vectors import tensors

from multiplayer_wan.checkpoint.folder import Manifest, Start, fingerprint
from multiplayer_wan.checkpoint.reading import read_model
from multiplayer_wan.checkpoint.writing import write_checkpoint
from multiplayer_wan.model.adapters import owner

TESTS = Path(__file__).parent
FOOTAGE, INPUTS = TESTS / "footage", TESTS / "reference/inputs"
TINY_WEIGHTS = TESTS / "reference/tiny/weights.safetensors"
HPARAMS = """local_attn_size: "7"
simplex_pool_size: "10"
simplex_gamma: "1.0"
num_local_hub_tokens: "5"
num_global_hub_tokens: "6"
num_frame_per_block: "3"
"""


def write_wan(folder):
    torch.manual_seed(0)
    backbone = {key: tensor for key, tensor in tensors(TINY_WEIGHTS).items() if not owner(key)}
    for shard in (0, 1):
        part = dict(list(backbone.items())[shard::2])
        save_file(part, folder / f"diffusion_pytorch_model-0000{shard + 1}-of-00002.safetensors")
    (folder / "config.json").write_text('{"_class_name": "WanModel"}')
    torch.save(VideoVAE38_(dim=8, dec_dim=8).state_dict(), folder / "Wan2.2_VAE.pth")
    pieces = [(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", "▁", *"abcdefghijklmnopqrstuvwxyz0123456789")]
    T5Tokenizer(vocab=pieces, extra_ids=0).save_pretrained(folder / "google/umt5-xxl")
    encoder = WanTextEncoder(vocab=len(pieces), dim=32, dim_attn=16, dim_ffn=24, num_heads=2, num_layers=2)
    torch.save(encoder.bfloat16().state_dict(), folder / "models_t5_umt5-xxl-enc-bf16.pth")
    return folder


def write_multics(folder, wan):
    own, vae, text = (folder / name for name in ("multics/4players", "Wan-AI/Wan2.2-TI2V-5B", "Wan-AI/Wan2.1-T2V-1.3B"))
    for place in (own / "checkpoints", vae, text):
        place.mkdir(parents=True)
    torch.save(tensors(TINY_WEIGHTS), own / "checkpoints/model.ckpt")
    (own / "hparams.yaml").write_text(HPARAMS)
    shutil.copy(wan / "Wan2.2_VAE.pth", vae)
    shutil.copy(wan / "models_t5_umt5-xxl-enc-bf16.pth", text)
    shutil.copytree(wan / "google", text / "google")
    return folder


def write_lora_result(folder, start, **settings):
    """As training leaves one, on the first block's feed-forward layers of the checkpoint in `start`."""
    model = read_model(start)
    torch.manual_seed(0)
    tensors = {"head.head.bias": torch.randn_like(model.weights["head.head.bias"])}
    for layer in ("blocks.0.ffn.0", "blocks.0.ffn.2"):
        outputs, inputs = model.weights[f"{layer}.weight"].shape
        rank = settings.get("rank_pattern", {}).get(layer, 4)
        tensors[f"{layer}.lora_A.default.weight"] = torch.randn(rank, inputs) / 10
        tensors[f"{layer}.lora_B.default.weight"] = torch.randn(outputs, rank) / 10
    origin = Start(source=str(start), fingerprint=fingerprint(model.weights))
    usual = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": r"blocks\.0\.ffn\.[02]"}
    manifest = Manifest(model=model.config, game=model.game, base=model.base, start=origin)
    write_checkpoint(folder, manifest, tensors, json.dumps(usual | settings))
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
