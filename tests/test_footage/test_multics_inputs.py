import csv
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from reference_inputs import check_case, check_inputs_folder

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.multics import read_cases

FOUR = Path(__file__).parents[1] / "reference/inputs/4players"


class Case:
    """A copy of reference case 4_01, whose logs hold 213 frames, to be edited."""

    def __init__(self, folder):
        self.folder = shutil.copytree(FOUR / "4_01", folder / "l'été 1", copy_function=shutil.copyfile)

    def edit_log(self, player, change):
        path = self.folder / f"player={player:02d}/ticks.parquet"
        pq.write_table(change(pq.read_table(path, partitioning=None)), path)

    def drop_rows(self, player, rows):
        self.edit_log(player, lambda log: log.filter(~np.isin(np.arange(len(log)), rows)))

    def read(self, players=4, frames=None, size=(8, 16), **cells):
        row = {}
        for player in range(players):
            row[f"image_path{player + 1}"] = f"player={player % 4:02d}/first_frame.png"
            row[f"ticks_path{player + 1}"] = f"player={player % 4:02d}/ticks.parquet"
        row |= cells
        (self.folder / "inputs.csv").write_text(",".join(row) + "\n" + ",".join(map(str, row.values())))
        return read_cases(self.folder / "inputs.csv", size, frames)[f"{players}_01"]


@pytest.fixture
def case(tmp_path):
    return Case(tmp_path)


def with_value(column, row, value):
    def change(log):
        values = log[column].to_pylist()
        values[row] = value
        return log.set_column(log.column_names.index(column), column, pa.array(values, log[column].type))

    return change


def test_a_spreadsheet_copy_reads_the_same(tmp_path):
    folder = shutil.copytree(FOUR, tmp_path / "4players", copy_function=shutil.copyfile)
    header, *rows = csv.reader((FOUR / "inputs.csv").read_text().splitlines())
    rows = [[cell.replace("/", "\\") for cell in row] for row in rows]
    with (folder / "inputs.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["Cases"], [f" {name.upper()} " for name in header], [], *rows, []])
    check_inputs_folder(folder)
    captions = read_cases(folder / "inputs.csv")["4_02"].captions
    assert captions[1:3] == ('First-person view of player 1, crossing a stone yard marked "B".', "")


def test_the_reference_check_notices_a_wrong_clip(case):
    check_case(case.read(size=(352, 640)), FOUR / "4_01/expected.safetensors")
    with pytest.raises(AssertionError):
        check_case(case.read(size=(352, 640), start_frame=47), FOUR / "4_01/expected.safetensors")


@pytest.mark.parametrize("players", [1, 5, 32])
def test_any_player_count(case, players):
    scene = case.read(players)
    assert scene.frames.shape == (players, 1, 8, 16, 3)
    assert scene.actions.buttons.shape == (players, 165, 23) and scene.lead_in.position.shape == (players, 48, 3)


def test_any_length(case):
    whole, short = case.read(), case.read(frames=9)
    assert np.array_equal(short.actions.axes, whole.actions.axes[:, :9])
    assert np.array_equal(short.states.yaw, whole.states.yaw[:, :9])
    assert np.array_equal(case.read(num_frames=201).states.yaw[:, -165:], whole.states.yaw)
    assert len(case.read(start_frame=200).actions) == 13


def test_leaving_and_joining_move_nobody_in_time(case):
    clean = case.read(start_frame=10)
    case.drop_rows(0, range(61))
    case.drop_rows(1, range(200, 500))
    scene = case.read(start_frame=10)
    frame = np.arange(10, 175)
    assert np.array_equal(scene.states.present[:3], [frame >= 31, frame < 100, frame >= 0])
    present = scene.states.present
    assert np.array_equal(scene.states.position[present], clean.states.position[present])
    assert np.array_equal(scene.actions.axes[present], clean.actions.axes[present])
    assert not scene.actions.buttons[1, 90:].any() and not scene.states.alive[~present].any()
    assert not np.ptp(scene.states.position[1, 90:], axis=0).any()


@pytest.mark.parametrize(
    ("player_0_rows", "start"), [(range(400), 35), (range(100), 0), (range(40, 100), 20), (range(300, 426), 48)]
)
def test_the_default_clip_keeps_everybody_where_it_can(case, player_0_rows, start):
    expected = case.read(start_frame=start)
    case.edit_log(0, lambda log: log.take(list(player_0_rows)))
    assert np.array_equal(case.read().states.yaw[1:], expected.states.yaw[1:])


def test_a_gap_in_one_log_shifts_nothing(case):
    clean = case.read(start_frame=0)
    case.drop_rows(1, range(39, 46))
    scene = case.read(start_frame=0)
    assert np.flatnonzero(~scene.states.logged[1]).tolist() == [20, 21, 22] and scene.states.present.all()
    assert np.array_equal(scene.actions.axes[:, 23:], clean.actions.axes[:, 23:])
    ends = clean.states.position[1, [19, 23]]
    np.testing.assert_allclose(scene.states.position[1, 19:24], np.linspace(*ends, 5))


def test_a_gap_before_the_clip_slips_actions_as_published(case):
    clean = case.read(start_frame=30)
    case.drop_rows(1, [10, 11])
    scene = case.read(start_frame=30)
    assert np.array_equal(scene.actions.axes[1, :-1], clean.actions.axes[1, 1:])
    assert np.array_equal(scene.states.yaw, clean.states.yaw)


def test_a_dead_player_needs_no_pose(case):
    clean = case.read()
    case.edit_log(2, with_value("x", 400, None))
    assert np.array_equal(case.read().states.position, clean.states.position)


def test_the_first_frame_is_cut_about_its_centre(case):
    columns = np.tile(np.arange(21, dtype=np.uint8), (8, 1))
    Image.fromarray(columns).save(case.folder / "player=00/first_frame.png")
    assert case.read().frames[0, 0, 0, :, 0].tolist() == list(range(2, 18))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"players": 33}, "33 players; the limit is 32"),
        ({"start_frame": -1}, "start_frame is '-1': expected a whole number"),
        ({"num_frames": "many"}, "num_frames is 'many'"),
        ({"frames": 166}, "166 frames from start_frame 48 run past the end of the logs, which hold 213"),
        ({"start_frame": 213}, "past the end"),
        ({"ticks_path3": ""}, "ticks_path3 is blank"),
        ({"ticks_path2": "gone.parquet"}, "gone.parquet: no such file"),
        ({"ticks_path2": "inputs.csv"}, "inputs.csv: not a readable OpenCS2 tick log"),
        ({"image_path2": "player=00/ticks.parquet"}, "ticks.parquet: cannot be read as an image"),
    ],
)
def test_a_bad_row_is_named(case, arguments, message):
    with pytest.raises(InputError, match=rf"inputs\.csv, line 2: .*{message}"):
        case.read(**arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.drop_columns("yaw"), "no column 'yaw'"),
        (lambda log: log.slice(0, 0), "the log has no rows"),
        (with_value("tick", 9, 0), "ticks must rise"),
        (with_value("z", 200, float("nan")), "the pose of a live player is not a number"),
        (lambda log: with_value("tick", 0, 10**8)(log.slice(0, 1)), "begins after every other log has ended"),
    ],
)
def test_a_bad_log_is_named(case, change, message):
    case.edit_log(1, change)
    with pytest.raises(InputError, match=rf"player=01/ticks\.parquet: {message}"):
        case.read()


def test_a_repeated_case_is_refused(case):
    case.read(case_id=1)
    path = case.folder / "inputs.csv"
    path.write_text(path.read_text() + "\n" + path.read_text().splitlines()[1])
    with pytest.raises(InputError, match="line 3: case 4_01 is listed twice"):
        read_cases(path)
