"""The model card that goes with a checkpoint."""

import re
from pathlib import Path

from huggingface_hub import ModelCardData

from multiplayer_wan.checkpoint.folder import PICTURE, SCENE, Manifest, Scores
from multiplayer_wan.footage.sources import is_local

_CAPTION = "Each player's view late in a rollout: real above, generated below."


def model_card(manifest: Manifest, folder: Path) -> str:
    """It mentions the picture, scene and licences that `folder` holds."""
    config, game = manifest.model, manifest.game
    metadata = ModelCardData(
        library_name="multiplayer-wan",
        pipeline_tag="image-to-video",
        tags=["world-model", "multiplayer"],
        base_model=manifest.base if manifest.base and not is_local(manifest.base) else None,
    )
    picture = f"![Real frames above, generated ones below]({PICTURE})\n\n{_CAPTION}\n\n"
    licences = sorted(path.name for path in (folder / SCENE).glob("*") if "licen" in path.name.lower())
    notices = ", ".join(_as_text(f"{SCENE}/{name}") for name in licences)
    return f"""---
{metadata.to_yaml()}
---

# A multiplayer world model of {_as_text(game.name)}

Generates one view for each of 1 to 32 players from their first frames, actions and poses.

{picture if manifest.scores and (folder / PICTURE).exists() else ""}| | |
|---|---|
| Weights | {f"LoRA on {_as_text(Path(manifest.start.source).name)}" if manifest.start else "complete"} |
| Size | {config.layers} layers of width {config.dim} |
| Picture | {config.width}x{config.height} at {game.fps:g} fps |
| Buttons | {_as_text(", ".join(game.buttons)) or "none"} |
| Axes | {_as_text(", ".join(game.axes)) or "none"} |
{_scores(manifest.scores) if manifest.scores else ""}
With multiplayer-wan installed, and this folder or its Hub id as CHECKPOINT:

```sh
mpwan generate CHECKPOINT {"" if (folder / SCENE).is_dir() else "EPISODE "}--out videos
```
""" + (f"\nThe licence of the footage is in {notices}.\n" if notices else "")


def _scores(scores: Scores) -> str:
    rows = [
        f"| PSNR against the real frames | {scores.psnr:.1f} dB |",
        f"| PSNR of the training footage's mean image, which a useful model beats | {scores.mean_image_psnr:.1f} dB |",
    ]
    shares = {
        "Other players in view who are drawn in their place": scores.others_drawn,
        "Agreement between views where they show the same place": scores.agreement,
    }
    rows += [f"| {name} | {share:.0%} |" for name, share in shares.items() if share is not None]
    footage = "held-out footage" if scores.held_out else "footage that it was trained on"
    rollouts = f"{scores.rollouts} rollout{'s' * (scores.rollouts > 1)}"
    heading = f"At step {scores.step}, in {rollouts} of up to {scores.frames} frames on {footage}:"
    return "\n".join(["", heading, "", "| | |", "|---|---|", *rows, ""])


def _as_text(words: str) -> str:
    """Names come from users, and must not be read as Markdown or HTML. An underscore inside a word is harmless."""
    return re.sub(r"[\\`*~$\[\]<>|#&@:]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(words.split()))
