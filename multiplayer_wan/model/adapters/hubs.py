"""The hubs: tokens that belong to no picture, and carry news between views that do not read each other.

`model/mask.py` says who reads them. Hubs of a kind share their seeds, so no weight depends on the number of players.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from multiplayer_wan.model.adapters.base import Adapter, Description
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.plan import Plan

SEED_SCALE = 0.02


class HubAdapter(Adapter):
    name = "hubs"
    parts = ("local_hub_embed", "global_hub_embed")

    @classmethod
    def is_used(cls, config: ModelConfig) -> bool:
        return True

    def attach(self, transformer: Any) -> None:
        transformer.local_hub_embed = nn.Parameter(torch.zeros(self.config.local_hubs, self.config.dim))
        transformer.global_hub_embed = nn.Parameter(torch.zeros(self.config.global_hubs, self.config.dim))

    def start_from_nothing(self, transformer: Any) -> None:
        for part in self.parts:
            nn.init.normal_(getattr(transformer, part))

    @classmethod
    def fresh_weight(cls, key: str, like: Tensor, trained: Mapping[str, Tensor]) -> Tensor:
        """Seeds differ, or hubs that share a clock would stay copies of each other however long they trained."""
        return SEED_SCALE * like.normal_()

    @classmethod
    def fitted_weight(cls, key: str, weight: Tensor, old: Description, new: Description) -> Tensor | None:
        return weight if len(weight) or not getattr(new.config, key.removesuffix("_embed") + "s") else None

    def embed(self, transformer: Any, x: Tensor, hubs: Tensor, plan: Plan) -> tuple[Tensor, Tensor]:
        seeds = torch.cat([transformer.local_hub_embed, transformer.global_hub_embed])
        return x, hubs + seeds.to(x.dtype)[plan.hub_seed]
