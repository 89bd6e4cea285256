"""The camera adapter: each view's pose, as 12 numbers, is added to its queries and keys in every block."""

from typing import Any

from torch import Tensor, nn

from multiplayer_wan.model.adapters.base import Adapter
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.device import to_device
from multiplayer_wan.model.plan import Plan

CAMERA_DIM = 12


class CameraAdapter(Adapter):
    name = "camera"
    parts = zeroed = ("cam_q", "cam_k")
    suits_muon = False  # its matrices have only 12 columns

    @classmethod
    def is_used(cls, config: ModelConfig) -> bool:
        return config.camera != "none"

    @classmethod
    def extend_block(cls, config: ModelConfig, block: Any, layer: int) -> None:
        block.self_attn.cam_q = nn.Linear(CAMERA_DIM, config.dim, bias=False)
        block.self_attn.cam_k = nn.Linear(CAMERA_DIM, config.dim, bias=False)
        block.camera_dropout, block.has_camera = nn.Dropout(0.0), True

    def plan(self, transformer: Any, plan: Plan, controls: Controls, past: Controls) -> Plan:
        poses = to_device(controls.camera.swapaxes(1, 2), transformer.device)
        return plan.having(self.name, poses.flatten(1, 2).to(transformer.dtype))


def camera_terms(block: Any, plan: Plan) -> tuple[Tensor, Tensor]:
    """[B, P * F, D] each: what is added to the queries, and to the keys, of each view's frame."""
    poses = block.camera_dropout(plan.adapted[CameraAdapter.name])
    return block.self_attn.cam_q(poses), block.self_attn.cam_k(poses)
