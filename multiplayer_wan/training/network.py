"""The transformer, made ready for training: what learns, in which precision, and how its blocks run."""

import json
import re
from collections.abc import Callable, Collection
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from multiplayer_wan.checkpoint.adapt import adapt
from multiplayer_wan.checkpoint.folder import Start, fingerprint
from multiplayer_wan.checkpoint.hub import lasting_name
from multiplayer_wan.checkpoint.reading import read_model
from multiplayer_wan.errors import InputError
from multiplayer_wan.model.backends.gathered import GatheredAttention
from multiplayer_wan.model.block import Block, History
from multiplayer_wan.model.backends.compile import compiled
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.device import can_compile, fastest_dtype, keep_freed_memory
from multiplayer_wan.model.backends.flex import FlexAttention
from multiplayer_wan.model.kv_cache import Ring
from multiplayer_wan.model.adapters.state_field import StateField
from multiplayer_wan.model.transformer import Transformer
from multiplayer_wan.training.recipe import Recipe
from multiplayer_wan.training.setup import Setup

_SMALL_PARTS = r"\.cam_[qk]\.|hub_embed|keyboard_embedding|state_field|geometry"
_TRAINED = {"all": "", "attention": rf"_attn\.|action_mlp|{_SMALL_PARTS}", "lora": rf"\.lora_|{_SMALL_PARTS}"}
_LORA_BACKBONE = r"(self|cross)_attn\.[qkvo]|ffn\.[02]"
_LORA_ACTIONS = r"action_(temporal|cross)_attn\.[qkvo]|action_mlp\.[13]"


def compute_dtype(recipe: Recipe, device: torch.device) -> torch.dtype:
    return {"auto": fastest_dtype(device), "bf16": torch.bfloat16, "fp32": torch.float32}[recipe.precision]


def starting_transformer(setup: Setup) -> tuple[Transformer, set[str], Start | None]:
    """On the host, mapped from its files; with the names of the weights that are new, and what it started from."""
    torch.manual_seed(setup.recipe.seed)
    if not setup.recipe.start:
        transformer = Transformer(setup.config)
        for name, weight in transformer.named_parameters():
            if name.startswith("geometry."):  # it sets its own start
                continue
            if re.search(r"(\.o|ffn\.2|head\.head|to_pixels)\.(weight|bias)", name):  # a block starts as the identity
                nn.init.zeros_(weight)
            elif "hub_embed" in name:
                nn.init.normal_(weight)
        if setup.config.geometry:
            transformer.geometry.favour_same_place(transformer.blocks)
        return transformer, set(), None
    start = read_model(setup.recipe.start, plain_wan=True)
    weights, fresh = adapt(start, setup.config, setup.game)
    with torch.device("meta"):
        transformer = Transformer(setup.config)
    transformer.load_state_dict(weights, assign=True)
    return transformer, fresh, Start(source=lasting_name(setup.recipe.start), fingerprint=fingerprint(start.weights))


def choose_trained(transformer: Transformer, recipe: Recipe, fresh: Collection[str]) -> str | None:
    """Adds LoRA if the recipe asks for it, and returns PEFT's settings for it. New weights are always trained whole."""
    settings = None
    if recipe.train == "lora":
        import peft

        targets = _LORA_BACKBONE if any("action_" in key for key in fresh) else f"{_LORA_BACKBONE}|{_LORA_ACTIONS}"
        pattern = rf"blocks\.\d+\.({targets})"
        lora = peft.LoraConfig(r=recipe.lora.rank, lora_alpha=recipe.lora.alpha, target_modules=pattern)
        peft.inject_adapter_in_model(lora, nn.ModuleDict({"blocks": transformer.blocks}))
        for layer in transformer.modules():
            if isinstance(layer, peft.tuners.lora.LoraLayer):
                layer.cast_input_dtype_enabled = False  # autocast would only cast it back
        settings = json.dumps(lora.to_dict(), indent=2, sort_keys=True)
    modules = sorted(dict(transformer.named_children()).keys() - {"blocks"})
    if unknown := set(recipe.also_train) - set(modules):
        raise InputError(f"also_train: the model has no '{min(unknown)}', only {', '.join(modules)}")
    for name, weight in transformer.named_parameters():
        learns = name in fresh or name.split(".")[0] in recipe.also_train or re.search(_TRAINED[recipe.train], name)
        weight.requires_grad_(weight.numel() > 0 and bool(learns))
    return settings


class Network(nn.Module):
    """The one module that DDP or FSDP wraps, so every use of a weight happens inside its forward."""

    def __init__(self, transformer: Transformer, recipe: Recipe, device: torch.device, shard: bool = False) -> None:
        super().__init__()
        self.transformer, self.device, self.dtype = transformer, device, compute_dtype(recipe, device)
        self._offload = recipe.offload and device.type == "cuda"
        self._run_block: Callable = Block.__call__
        if recipe.checkpointing:
            self._run_block = partial(checkpoint, Block.__call__, use_reentrant=False)
        compile = device.type == "cuda" and can_compile(device) if recipe.compile is None else recipe.compile
        self.compiled = compile
        self._attention = FlexAttention.plan if compile and device.type == "cuda" else GatheredAttention.plan
        if compile:
            keep_freed_memory(device)
        for block in transformer.blocks:
            if block.has_camera:
                block.camera_dropout.p = recipe.camera_dropout
            if compile:
                block.forward = partial(compiled(Block.forward, fullgraph=device.type == "cuda"), block)
        if compile and transformer.config.state_field:
            field: Any = transformer.state_field
            field.forward = partial(compiled(StateField.forward), field)
            field.detail = partial(compiled(StateField.detail), field)
        for part in (*transformer.blocks, self):  # block by block, so that no process ever holds all of a sharded model
            self._place(part, shard)

    def forward(
        self,
        latents: Tensor,
        timesteps: Tensor,
        controls: Controls,
        text: Tensor | None,
        ring: Ring | None = None,
        keep: Callable[[int, History], None] | None = None,
    ) -> Tensor:
        transformer = self.transformer
        saving = torch.autograd.graph.save_on_cpu(pin_memory=True) if self._offload else nullcontext()
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32), saving:
            plan = transformer.plan(controls, ring.controls if ring else None, self._attention)
            contexts = transformer.contexts(plan, text, ring.histories if ring else None)
            return transformer(latents, timesteps, plan, contexts, keep, self._run_block)

    def _place(self, part: nn.Module, shard: bool) -> None:
        """Weights that learn are kept in float32, the others in the precision of the products."""
        for name, weight in part.named_parameters():
            if not name.startswith("transformer.blocks."):
                weight.data = weight.data.to(self.device, torch.float32 if weight.requires_grad else self.dtype)
        if shard:
            from torch.distributed.device_mesh import init_device_mesh
            from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

            mesh = init_device_mesh(self.device.type, (torch.distributed.get_world_size(),))
            precision = MixedPrecisionPolicy(self.dtype, torch.float32, cast_forward_inputs=False)
            empty = {weight for weight in part.parameters() if not weight.numel()}
            fully_shard(part, mesh=mesh, mp_policy=precision, ignored_params=empty, reshard_after_forward=True)
