"""The transformer is Wan, and with our own settings its hierarchy is sound."""

import numpy as np
import pytest
import torch
from bundles import INPUTS
from diffsynth.models.wan_video_dit import WanModel
from diffsynth.pipelines.wan_video import model_fn_wan_video
from tiny import SOUND, random_clip, random_inputs, random_transformer
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_leaves
from vectors import arrays

from multiplayer_wan.benchmarks.cached_pass import TEN_PLAYER_GROUPS, joint_pairs, random_controls
from multiplayer_wan.checkpoint.adapt import PLAIN_WAN
from multiplayer_wan.generation.passes import CachedPasses
from multiplayer_wan.model.config import PUBLISHED
from multiplayer_wan.model.controls import Controls

CLOSE = {"atol": 2e-5, "rtol": 0}


def predict(config, clip):
    return random_transformer(config).predict(*random_inputs(config, clip))


def cached_predictions(transformer, latents, timesteps, controls, text, compile=False):
    """Each chunk's prediction, with the chunks before it committed as they are."""
    chunk, predictions = transformer.config.chunk, []
    with torch.no_grad():
        passes = CachedPasses(transformer, controls[:chunk], text, compile)
        for first in range(0, len(controls), chunk):
            span = slice(first, first + chunk)
            passes.begin(controls[span])
            predictions.append(passes.predict(latents[:, :, :, span], timesteps[..., span]).clone())
            passes.commit(latents[:, :, :, span], 0)
    return predictions


def test_with_the_adapters_off_it_is_wan():
    config = SOUND.replace(**PLAIN_WAN, dim=256, chunk=6, window=6, time_bands=tuple(range(22)), code_pool=1)
    ours = random_transformer(config)
    wan = WanModel(256, 48, 64, 48, 8, 32, 1e-6, (1, 2, 2), 2, 2, has_image_input=False, seperated_timestep=True)
    wan.load_state_dict({key: tensor for key, tensor in ours.state_dict().items() if tensor.numel()})
    latents, timesteps, controls, text = random_inputs(config, random_clip(config, players=1, frames=6))
    timesteps[..., 0], text[:, :, 3:] = 0, 0
    expected = model_fn_wan_video(
        wan, latents=latents[0], timestep=timesteps[0, 0, 1:2], context=text[0], fuse_vae_embedding_in_latents=True
    )
    torch.testing.assert_close(ours.predict(latents, timesteps, controls, text)[0], expected, **CLOSE)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"window": 2},
        {"chunk": 1, "window": 3, "action_layers": (1,), "text_dim": 0},
        {"window": 4, "older_frames": 2, "older_stride": 3},
        {"communication": "all"},
        {"communication": "global"},
        {"communication": "none"},
    ],
    ids=str,
)
def test_cached_equals_uncached_on_clean_history(changes):
    config = SOUND.replace(**changes)
    transformer, chunk = random_transformer(config), config.chunk
    latents, timesteps, controls, text = random_inputs(config, random_clip(config, frames=15, absent=0.1))
    for number, cached in enumerate(cached_predictions(transformer, latents, timesteps, controls, text)):
        clean_before = timesteps * (torch.arange(15) >= number * chunk)
        whole = transformer.predict(latents, clean_before, controls, text)
        torch.testing.assert_close(cached, whole[:, :, :, number * chunk :][:, :, :, :chunk], **CLOSE)


def test_older_frames_are_read_only_at_their_stride():
    config = SOUND.replace(layers=1, chunk=1, window=2, older_frames=2, older_stride=3, axes=0)
    transformer, (latents, *rest) = random_transformer(config), random_inputs(config, random_clip(config, frames=10))
    latents.requires_grad_()
    transformer.predict(latents, *rest)[:, :, :, 9].sum().backward()
    assert latents.grad.abs().sum((0, 1, 2, 4, 5)).nonzero().flatten().tolist() == [3, 6, 8, 9]


def test_later_chunks_never_change_earlier_ones():
    clip, other = random_clip(), random_clip(seed=1)
    latents, timesteps, controls, text = random_inputs(SOUND, clip)
    before = random_transformer().predict(latents, timesteps, controls, text)
    for name, first in (("buttons", 20), ("axes", 20), ("camera", 6)):  # frame 5 shows video frame 20
        clip[name][:, first:] = other[name][:, first:]
    clip["membership"][6:] = ~clip["membership"][6:]
    latents[:, :, :, 6:], timesteps[..., 6:] = 0.5, 3
    after = random_transformer().predict(latents, timesteps, Controls.of_clip(SOUND, **clip), text)
    torch.testing.assert_close(after[:, :, :, :6], before[:, :, :, :6], atol=1e-6, rtol=0)
    assert (after - before)[:, :, :, 6:].abs().mean() > 0.1


@pytest.mark.parametrize(("players", "slots"), [(4, 2), (10, 4), (32, 8)])
def test_permuting_the_players_permutes_the_views(players, slots):
    clip, order = random_clip(players=players, slots=slots, frames=6), np.random.default_rng(0).permutation(players)
    latents, timesteps, _, text = random_inputs(SOUND, clip)
    moved = {
        name: value[..., order] if name in ("membership", "present") else value[order] for name, value in clip.items()
    }
    views = random_transformer().predict(latents[:, order], timesteps, Controls.of_clip(SOUND, **moved), text[:, order])
    torch.testing.assert_close(views, predict(SOUND, clip)[:, order], **CLOSE)


@pytest.mark.parametrize(
    ("changes", "reaches_mate", "reaches_outsider"),
    [({}, True, True), ({"local_hubs": 0, "global_hubs": 0}, True, False), ({"communication": "none"}, False, False)],
)
def test_an_outsider_is_heard_only_through_the_hubs(changes, reaches_mate, reaches_outsider):
    config = SOUND.replace(layers=4, **changes)  # player, local hub, global hub, local hub, player
    clip = random_clip(config)
    clip["membership"][:] = [[1, 1, 0, 0], [0, 0, 1, 1]]
    latents, *rest = random_inputs(config, clip)
    latents.requires_grad_()
    random_transformer(config).predict(latents, *rest)[:, 0].sum().backward()
    assert [bool(view.any()) for view in latents.grad[0]] == [True, reaches_mate, reaches_outsider, reaches_outsider]


def test_shifting_the_start_changes_nothing_even_past_wans_table():
    clip = random_clip()
    shifted = clip | {"first_frame": 3_000_000, "first_row": 12_000_000}
    torch.testing.assert_close(predict(SOUND, shifted), predict(SOUND, clip), **CLOSE)


def test_a_player_whose_code_changes_keeps_its_past():
    config = SOUND.replace(layers=1, axes=0)  # so that cached keys depend on codes only by their rotation
    clip = random_clip(config)
    transformer, (latents, timesteps, controls, text) = random_transformer(config), random_inputs(config, clip)
    recoded = Controls.of_clip(config, **clip | {"codes": (clip["codes"] + [0, 1, 0, 3]) % config.code_pool})
    switched, throughout, never = (
        cached_predictions(transformer, latents, timesteps, one, text)[-1]
        for one in (Controls.join([controls[:6], recoded[6:]], axis=1), recoded, controls)
    )
    torch.testing.assert_close(switched, throughout, **CLOSE)
    assert (switched - never).abs().max() > 1e-4


def test_changing_groups_neither_recompile_nor_break_the_graph():
    transformer, inputs = random_transformer(), random_inputs(SOUND, random_clip(frames=15))
    assert len(np.unique(inputs[2].membership[0], axis=0)) == 5
    counters.clear()
    compiled = cached_predictions(transformer, *inputs, compile=True)
    assert counters["stats"]["unique_graphs"] == 1
    torch.testing.assert_close(compiled, cached_predictions(transformer, *inputs), **CLOSE)


@torch.no_grad()
def test_the_cache_is_allocated_once():
    latents, _, controls, text = random_inputs(SOUND, random_clip(frames=15))
    passes = CachedPasses(random_transformer(), controls[:3], text, compile=False)
    passes.begin(controls[:3])

    def storage():
        leaves = tree_leaves((passes.cache.contexts, passes.plan))
        return [(leaf.data_ptr(), leaf.shape) for leaf in leaves if isinstance(leaf, torch.Tensor)]

    before = storage()
    for first in range(0, 15, 3):
        passes.begin(controls[first : first + 3])
        passes.commit(latents[:, :, :, first : first + 3], 0)
    assert storage() == before


def test_the_published_saving_at_ten_players():
    period = arrays(INPUTS / "10players/10_01/expected.safetensors")["groups.period_membership"][2]
    assert [np.flatnonzero(slot).tolist() for slot in period] == list(TEN_PLAYER_GROUPS)
    controls = random_controls(PUBLISHED, 10, 27, seed=0)
    pairs, all_to_all = joint_pairs(PUBLISHED, controls[24:], controls[:24])
    assert 1 - pairs / all_to_all == pytest.approx(0.879, abs=5e-4)


@pytest.mark.parametrize(
    ("published", "dtype", "rounds"),
    [(True, torch.bfloat16, True), (True, torch.float32, False), (False, torch.bfloat16, False)],
)
def test_only_the_published_weights_in_bfloat16_get_their_timesteps_rounded(published, dtype, rounds):
    config = SOUND.replace(truncate_timesteps=published)
    transformer = random_transformer(config).to(dtype)
    latents, timesteps, *rest = random_inputs(config, random_clip(config, frames=3))
    near, exact = (transformer.predict(latents, torch.full_like(timesteps, t), *rest) for t in (991, 992))
    assert near.equal(exact) == rounds
