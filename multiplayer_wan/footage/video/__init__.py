"""Frames in and out of video files. The video libraries are imported only when a file is opened."""

import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from multiplayer_wan.atomic import atomically
from multiplayer_wan.errors import InputError, MpwanError
from multiplayer_wan.footage.video import ffmpeg
from multiplayer_wan.footage.video.ffmpeg import encoding, process
from multiplayer_wan.footage.video.ffmpeg.decoding import Decoder
from multiplayer_wan.footage.video.ffmpeg.track import RATE, Track
from multiplayer_wan.footage.video.fit import Size

COMPACT_SIDE = 256  # footage up to this size can afford the slowest encoding


class VideoReader:
    """A video's frames at a game's rate, whatever its own. It holds threads: never keep one across a fork.

    Frame k is the picture on screen just before `start + (k + 0.5) / fps` seconds, as in `ffmpeg.convert`.
    `stretch_to` scales while decoding, without regard to shape.
    """

    def __init__(self, path: Path, fps: float, start: float = 0.0, stretch_to: Size | None = None) -> None:
        self.path, self.fps, self.start = Path(path), fps, start
        self._video = ffmpeg.probe(self.path)
        # decord seeks faster, but in other files it finds wrong frames without a word.
        self._frames = (_SeekingDecoder if self._video.is_seekable else Decoder)(
            self._video, stretch_to or self._video.size
        )

    def read(self, start: int, stop: int) -> np.ndarray:
        """uint8 RGB [stop - start, H, W, 3]. Past its end a video repeats its last frame."""
        return self.take(self._video.shown_at(np.arange(start, stop), self.fps, self.start))

    def take(self, indices: np.ndarray) -> np.ndarray:
        """The frames at these places in the file, which must not go backwards."""
        stored, order = np.unique(indices, return_inverse=True)
        frames = np.stack([self._frames[int(index)] for index in stored])
        return frames if len(stored) == len(order) else frames[order]


class _SeekingDecoder:
    def __init__(self, video: ffmpeg.VideoInfo, size: Size) -> None:
        import torch  # noqa: F401, I001  (loading torch after decord can crash)
        import decord

        self._path, self._faults = (
            video.path,
            (RuntimeError, AssertionError, IndexError, StopIteration, decord.DECORDError),
        )
        try:
            self._reader = decord.VideoReader(str(video.path.absolute()), height=size[0], width=size[1], num_threads=1)
        except self._faults:
            raise InputError(f"{video.path}: the video is truncated, damaged or not a video") from None

    def __getitem__(self, index: int) -> np.ndarray:
        try:
            frame = self._reader[index].asnumpy()
        except self._faults:
            raise InputError(f"{self._path}: the video is truncated or damaged near frame {index}") from None
        # At some widths, such as 96, decord takes each row's padding for more channels, and its `get_batch` fails.
        height, width, _ = frame.shape
        return frame.reshape(height, -1)[:, : 3 * width].reshape(height, width, 3)


class VideoWriter:
    """Streams frames into an H.264 file that plays in a browser. The file appears only if the block succeeds.

    Browsers need even sides, so an odd picture gains a copy of its last row or column.
    Footage is for models, not browsers: it keeps its size, and if small or lossless every pixel's colour.
    Its sound is what `write` is given, or the `track` that is set before the block ends.
    """

    def __init__(
        self, path: Path | str, fps: float, crf: int = ffmpeg.DEFAULT_CRF, is_footage: bool = False, comment: str = ""
    ) -> None:
        self.path, self.fps, self.crf, self.is_footage, self.comment = Path(path), fps, crf, is_footage, comment
        self.frames_written = 0
        self.track: Track | None = None
        self._encoder: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        if self.path.is_dir():
            raise InputError(f"{self.path}: is a folder; name a file such as {self.path / 'video.mp4'}")
        self._cleanup = ExitStack()
        self._partial = self._cleanup.enter_context(atomically(self.path))
        self._log = self._cleanup.enter_context(tempfile.TemporaryFile())
        self._cleanup.push(self._finish)
        return self

    def __exit__(self, *failure: Any) -> None:
        self._cleanup.__exit__(*failure)

    def write(self, frames: np.ndarray, sound: np.ndarray | None = None) -> None:
        """Append uint8 RGB [n, H, W, 3], and their int16 [samples, 2] in every call or in none."""
        if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] != 3:
            raise InputError(f"{self.path}: expected uint8 frames [n, H, W, 3], got {frames.dtype} {frames.shape}")
        height, width = frames.shape[1:3]
        rows, columns = (0, 0) if self.is_footage else (height % 2, width % 2)
        if self._encoder is None:
            self._size = (height, width)
            self._encoder = self._start((height + rows, width + columns))
        if (height, width) != self._size:
            raise InputError(f"{self.path}: the picture's size changed from {self._size} to {(height, width)}")
        if rows or columns:
            frames = np.pad(frames, ((0, 0), (0, rows), (0, columns), (0, 0)), "edge")
        assert self._encoder.stdin
        try:
            self._encoder.stdin.write(np.ascontiguousarray(frames).reshape(-1).data)
        except BrokenPipeError:
            raise self._failure(self._encoder) from None
        self.frames_written += len(frames)
        if sound is not None:
            self.track = Track(self._partial.with_name(f"{self.path.name}.sound"), is_raw=True)
            with self.track.path.open("ab") as spool:
                spool.write(sound.tobytes())

    def _start(self, size: Size) -> subprocess.Popen[bytes]:
        pixel_format = encoding.footage_format(size, self.crf) if self.is_footage else encoding.HALF_COLOUR
        compact = self.is_footage and max(size) <= COMPACT_SIDE
        arguments = [
            *("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{size[1]}x{size[0]}", "-r", str(process.rate(self.fps))),
            *("-i", "-", "-metadata", f"comment={self.comment}"),
            *("-vf", ",".join(encoding.fitting_filters(size, size, pixel_format))),
            *encoding.encoding_arguments(self._partial, self.fps, self.crf, pixel_format, compact),
        ]
        return subprocess.Popen(ffmpeg.command(arguments), stdin=subprocess.PIPE, stdout=self._log, stderr=self._log)

    @property
    def bytes_written(self) -> int:
        return self._partial.stat().st_size if self._partial.exists() else 0

    def _finish(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._encoder is not None:
            if kind is not None:
                self._encoder.kill()
            assert self._encoder.stdin
            with suppress(BrokenPipeError):
                self._encoder.stdin.close()
            if self._encoder.wait() and kind is None:
                raise self._failure(self._encoder)
        if kind is None and not self.frames_written:
            raise InputError(f"{self.path}: there are no frames to write")
        if kind is None and self.track:
            self.track.add_to(self._partial, round(self.frames_written * RATE / self.fps))

    def _failure(self, encoder: subprocess.Popen[bytes]) -> MpwanError:
        status = encoder.wait()
        self._log.seek(0)
        cause = process.first_error(self._log.read().decode(errors="replace")) or f"exit status {status}"
        return MpwanError(f"{self.path}: ffmpeg could not write the video ({cause})")
