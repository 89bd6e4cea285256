"""Every fast attention path against a dense mask made from the rule."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from diffsynth.models.wan_video_dit import RMSNorm
from tiny import SOUND, random_clip

from multiplayer_wan.model import rope as rotation
from multiplayer_wan.model.attention import KeysValues
from multiplayer_wan.model.backends import gathered as attention
from multiplayer_wan.model.backends.flex import BLOCK, FlexAttention
from multiplayer_wan.model.backends.gathered import GatheredAttention
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.mask import Layout, attention_mask, run_of_token, visible

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def random_pass(seed, players, slots, config=SOUND):
    clips = [random_clip(config, players, 9, slots, seed + sample, absent=0.2) for sample in (0, 100)]
    controls = Controls.join([Controls.of_clip(config, **clip) for clip in clips], axis=0)
    chunk, past = controls[6:], controls[np.array([4, 5, 2, 3])]
    bias = torch.from_numpy(visible(config, chunk.frames[0], np.r_[past.frames[0], chunk.frames[0]])).float().log()
    return attention_mask(config, chunk, past), bias.to(DEVICE), Layout.of(config, chunk, len(past))


def random_tensors(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, device=DEVICE, requires_grad=True) for shape in shapes]


def dense(q, fresh, past, mask):
    k, v = (torch.cat(pair, 1).transpose(1, 2) for pair in zip(past, fresh, strict=True))
    return F.scaled_dot_product_attention(q.transpose(1, 2), k, v, mask).transpose(1, 2)


def gathered(rule, bias, layout):
    return GatheredAttention(torch.from_numpy(rule), bias, layout)


def tiled(rule, bias, layout):
    kernels = pytest.importorskip("multiplayer_wan.model.backends.attention_kernels")
    from multiplayer_wan.model.backends.tiled import TiledAttention

    return TiledAttention.plan(rule, bias, layout, kernels.TileShape(32, 16, 4, 1))


def joint_case(rule, layout):
    fresh, past = ((2, frames * sum(layout.sizes), 4, 16) for frames in (layout.frames, layout.past_frames))
    tensors = q, k, v, past_k, past_v = random_tensors(fresh, fresh, fresh, past, past)
    mask = rule[:, None, run_of_token(layout.query_sizes)][..., run_of_token(layout.key_sizes)]
    return tensors, (q, KeysValues(k, v), KeysValues(past_k, past_v)), torch.from_numpy(mask).to(DEVICE)


@pytest.mark.parametrize("path", [gathered, tiled])
@pytest.mark.parametrize(("seed", "players", "slots", "width"), [(0, 1, 1, 96), (1, 3, 2, 288), (2, 2, 9, 32)])
def test_joint_attention_equals_the_dense_mask(path, seed, players, slots, width):
    rule, bias, layout = random_pass(seed, players, slots, SOUND.replace(width=width, local_hubs=2))
    _, inputs, mask = joint_case(rule, layout)
    with torch.no_grad():
        torch.testing.assert_close(path(rule, bias, layout).joint(*inputs), dense(*inputs, mask), atol=1e-5, rtol=0)


def test_gradients_equal_the_dense_mask_also_a_few_heads_at_a_time(monkeypatch):
    monkeypatch.setattr(attention, "CPU_GATHERED", 1)
    rule, bias, layout = random_pass(3, 4, 2)
    tensors, inputs, mask = joint_case(rule, layout)
    ours = torch.autograd.grad(gathered(rule, bias, layout).joint(*inputs).square().sum(), tensors)
    torch.testing.assert_close(
        ours, torch.autograd.grad(dense(*inputs, mask).square().sum(), tensors), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("path", [gathered, tiled])
def test_attention_along_time_equals_the_dense_mask(path):
    rule, bias, layout = random_pass(0, 2, 1)
    q, k, v, past_k, past_v = random_tensors(*[(2, 3, 5, 16)] * 3, *[(2, 4, 5, 16)] * 2)
    inputs = q, KeysValues(k, v), KeysValues(past_k, past_v)
    with torch.no_grad():
        torch.testing.assert_close(path(rule, bias, layout).along_time(*inputs), dense(*inputs, bias))


@pytest.mark.parametrize("seed", range(5))
def test_nobody_else_reads_an_absent_player(seed):
    clip = random_clip(seed=seed, absent=0.3)
    controls = Controls.of_clip(SOUND, **clip)
    rule = attention_mask(SOUND, controls, controls.unseen(0)).reshape(7, 9, 7, 9)
    assert rule.any((2, 3)).all()
    assert not clip["present"].all()
    for frame, player in itertools.product(range(9), range(4)):
        readers = set(np.flatnonzero(rule[:, :, player, frame].any(1)))
        assert player in readers
        assert clip["present"][frame, player] or readers == {player}


def test_the_block_mask_lists_what_the_rule_allows_and_skips_the_rest():
    rule, bias, layout = random_pass(1, 3, 2, SOUND.replace(height=352, width=640))
    allowed, mask = joint_case(rule, layout)[2], FlexAttention.plan(rule, bias, layout).mask
    needed = F.max_pool2d(allowed.float(), BLOCK, ceil_mode=True).bool()
    assert torch.equal(mask.to_dense().bool(), needed)
    assert needed.float().mean() < 0.7
    queries, keys = (torch.arange(count, device=DEVICE) for count in allowed.shape[2:])
    assert torch.equal(mask.mask_mod(torch.tensor(1), None, queries[:, None], keys), allowed[1, 0])


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_flex_attention_and_its_gradients_equal_the_dense_mask():
    rule, bias, layout = random_pass(1, 3, 2, SOUND.replace(height=352, width=640))
    tensors, inputs, mask = joint_case(rule, layout)
    outputs = torch.compile(FlexAttention.plan(rule, bias, layout).joint, fullgraph=True)(*inputs), dense(*inputs, mask)
    ours, theirs = ((out, torch.autograd.grad(out.square().sum(), tensors)) for out in outputs)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("tokens", "turn", "added"), [((2, 11), (2, 11), (2, 3, 48)), ((2, 11), (2, 11), None), ((2, 3, 4), (3, 1), None)]
)
def test_the_kernel_norms_and_turns_as_plain_pytorch_does(tokens, turn, added):
    kernel = pytest.importorskip("multiplayer_wan.model.backends.rope_kernel")
    norm = RMSNorm(48, 1e-6).to(DEVICE)
    x, turn, norm.weight.data, term = random_tensors((*tokens, 48), (*turn, 8, 2), 48, added or 0)
    inputs = x, norm, turn, added and term, 3
    with torch.no_grad():
        torch.testing.assert_close(kernel.norm_and_rope(*inputs), rotation.norm_and_rope(*inputs))
