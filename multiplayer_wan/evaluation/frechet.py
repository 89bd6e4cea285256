"""How far a set of pictures is from real footage, in the features of DINOv2."""

import numpy as np
import torch
from torch.nn import functional as F

from multiplayer_wan.errors import MpwanError
from multiplayer_wan.model.device import fastest_dtype

DINO = "facebook/dinov2-small"
PATCH, LONG_SIDE = 14, 16  # pixels, patches
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH = 16


class Dino:
    def __init__(self, device: torch.device) -> None:
        from transformers import Dinov2Model

        try:
            network = Dinov2Model.from_pretrained(DINO, dtype=fastest_dtype(device))
        except OSError:
            raise MpwanError(f"{DINO} is not in the local cache and could not be downloaded") from None
        self._network = torch.nn.Module.to(network, device)

    @torch.no_grad()
    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """uint8 [N, H, W, 3] -> class tokens [N, 384]. The picture keeps its shape and is not cropped."""
        firsts: dict[bytes, int] = {}  # a still picture is worked out once
        places = [firsts.setdefault(one.tobytes(), at) for at, one in enumerate(frames)]
        distinct, order = np.unique(places, return_inverse=True)
        size = [PATCH * max(1, round(LONG_SIDE * side / max(frames.shape[1:3]))) for side in frames.shape[1:3]]
        features = []
        for batch in torch.from_numpy(frames[distinct]).split(BATCH):
            pictures = ((batch / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)
            pictures = F.interpolate(pictures.to(self._network.device), size, mode="bicubic", antialias=True)
            features.append(self._network(pictures.to(self._network.dtype)).pooler_output.float().cpu())
        return torch.cat(features).numpy()[order]


def frechet_distance(ours: np.ndarray, theirs: np.ndarray) -> float:
    """|mean1 - mean2|² + tr(C1 + C2 - 2 √(C1 C2)) for two sets of features [N, width]; NaN if one has under two."""
    if min(len(ours), len(theirs)) < 2:
        return np.nan
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    # With C = RᵀR, the trace of the root is the sum of the singular values of R1 R2ᵀ: exact at any rank.
    a, b = (np.linalg.qr((rows - rows.mean(0)) / np.sqrt(len(rows) - 1)).R for rows in (ours, theirs))
    spread = np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    return float(np.square(ours.mean(0) - theirs.mean(0)).sum() + spread)
