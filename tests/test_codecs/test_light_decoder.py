"""The light decoder: against figures from madebyollin/taehv, streamed, and from every kind of source."""

import hashlib

import numpy as np
import pytest
import torch
from hub_server import Repository
from safetensors.torch import save_file

from multiplayer_wan.checkpoint.light_decoder import published_shapes, read_light_decoder
from multiplayer_wan.codecs import light_decoder
from multiplayer_wan.codecs.light_decoder import LightDecoder
from multiplayer_wan.errors import InputError

CPU = torch.device("cpu")
LATENTS = torch.from_numpy(np.random.RandomState(1).normal(0, 2, (2, 48, 4, 2, 3))).float()
# What the original gives (commit 1f14a56, float32): its decoder's keys and shapes, and every 2,503rd value of a whole
# decode of LATENTS with the weights below.
ORIGINAL_FINGERPRINT = "ae4b650d77c18fe5"
ORIGINAL_VALUES = """
148 151 102 151 144 107 255 136 117 196 185 110 172 138 252 159 145 116 207 106 98 121 135 183
168 158 167 117 112 110 104 170 99 70 150 164 167 135 99 144 162 132 187 176 80 199 120 131
"""


@pytest.fixture(scope="module")
def weights():
    random = np.random.RandomState(0)
    tensors = {
        key: torch.from_numpy(random.uniform(-1, 1, like.shape)).float()
        * (0.1 if like.ndim == 1 else 1.6 * like[0].numel() ** -0.5)
        for key, like in sorted(published_shapes().items())
    }
    tensors["decoder.22.bias"] += 0.5
    return tensors | {"encoder.0.bias": torch.zeros(64)}


@pytest.fixture(scope="module")
def folder(weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("light")
    torch.save(weights, folder / "taew2_2.pth")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return read_light_decoder(folder, CPU, torch.float32)


def differ(one, other):
    assert one.shape == other.shape
    return (one.int() - other.int()).abs().max()


def test_the_keys_and_shapes_are_the_originals():
    shapes = sorted((key, list(tensor.shape)) for key, tensor in published_shapes().items())
    assert hashlib.sha256(repr(shapes).encode()).hexdigest()[:16] == ORIGINAL_FINGERPRINT


@pytest.mark.parametrize("chunks", [[4], [1, 3], [2, 1, 1]])
@pytest.mark.parametrize("batch_cells", [1, 1000])
def test_any_chunks_and_batches_give_the_originals_pictures(model, chunks, batch_cells, monkeypatch):
    monkeypatch.setattr(light_decoder, "BATCH_CELLS", batch_cells)
    decode = model.decoder()
    pictures = torch.cat([decode(chunk, range(2)) for chunk in LATENTS.split(chunks, 2)], 1)
    assert (pictures.shape, pictures.dtype) == ((2, 13, 32, 48, 3), torch.uint8)
    assert differ(pictures.flatten()[::2503], torch.tensor([int(value) for value in ORIGINAL_VALUES.split()])) <= 1


def test_views_leave_and_appear(model):
    first, second, third = LATENTS.split([2, 1, 1], 2)
    whole, decode = model.decoder()(LATENTS, range(2)), model.decoder()
    decode(first, [7, 3])
    assert differ(decode(second[1:], [3]), whole[1:, 5:9]) <= 1
    stayed, returned = decode(third.flip(0), [3, 7])
    assert differ(stayed, whole[1, 9:]) <= 1
    assert len(returned) == 4
    assert differ(returned[3:], model.decoder()(third[:1], [0])[0]) <= 1
    assert differ(returned, whole[0, 9:]) > 10
    assert decode(third[:0], []).shape == (0, 4, 32, 48, 3)


def test_it_runs_without_reading_a_value_on_the_host():
    with torch.device("meta"):
        decode, latents = LightDecoder().bfloat16().decoder(), torch.empty(10, 48, 3, 22, 40)
    assert [decode(latents, range(10)).shape for _ in range(2)] == [(10, n, 352, 640, 3) for n in (9, 12)]


def test_a_file_or_a_hub_id_gives_the_same_weights(model, weights, hub, tmp_path):
    (tmp_path / "repository").mkdir()
    file = tmp_path / "repository/taew2_2.safetensors"
    save_file(weights, file)
    hub.repositories["some/decoders"] = Repository.of(file.parent)
    hub.repositories["some/decoders"].files["taew2_1.pth"] = b"not wanted"
    for source in (file, "some/decoders"):
        torch.testing.assert_close(read_light_decoder(source, CPU, torch.float32).state_dict(), model.state_dict())
    assert not any("taew2_1" in path for _, path, _ in hub.requests)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"decoder.1.weight": torch.zeros(256, 16, 3, 3)}, "latents of 16 channels.*use taew2_2"),
        ({"decoder.1.weight": None}, "not the taew2_2 weights"),
        ({"decoder.13.conv.weight": None}, "decoder.13.conv.weight is missing"),
        ({"decoder.23.weight": torch.zeros(1)}, "decoder.23.weight is not part"),
        ({"decoder.22.bias": torch.zeros(3)}, r"decoder.22.bias has shape \[3\] instead of \[12\]"),
    ],
)
def test_other_weights_are_refused(weights, tmp_path, change, message):
    torch.save({key: value for key, value in (weights | change).items() if value is not None}, tmp_path / "other.pth")
    with pytest.raises(InputError, match=f"other.pth: .*{message}"):
        read_light_decoder(tmp_path / "other.pth", CPU, torch.float32)


def test_a_source_without_the_file_is_named(tmp_path):
    for source, message in [(tmp_path, "holds neither"), ("some/taew2_2.pth", "no such file")]:
        with pytest.raises(InputError, match=message):
            read_light_decoder(source, CPU, torch.float32)
