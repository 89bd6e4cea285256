"""Running ffmpeg: what a video file holds, and converting it to the form that datasets use."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.video.fit import Size, cover

MAX_SIDE = 4096
DEFAULT_CRF = 12
SMALL_SIDE = 256  # footage up to this size keeps the colour of every pixel; 4:2:0 would smear its details
# Containers round times to a millisecond; this keeps a frame that falls exactly between two others on one side.
TIE_SECONDS = 0.0011


@dataclass(frozen=True, eq=False)
class VideoInfo:
    path: Path
    size: Size  # as shown, after any rotation
    times: np.ndarray  # float64 [n], seconds at which each frame appears, the first at 0
    seconds: float
    is_standard: bool  # H.264 in MP4, 8-bit 4:2:0 (4:4:4 if small), BT.709 limited range, upright, no hidden frames
    is_420: bool  # four pixels share a colour

    def frames_at(self, fps: float, start: float = 0.0) -> int:
        """The length from `start` seconds on, at a game's rate."""
        if start >= self.seconds:
            raise InputError(f"{self.path}: the video lasts {self.seconds:g} s, but is set to start at {start:g} s")
        return max(1, round((self.seconds - start) * fps))

    def has_rate(self, fps: float) -> bool:
        return len(self.times) == self.frames_at(fps) and bool(
            np.abs(self.times - np.arange(len(self.times)) / fps).max() < TIE_SECONDS
        )


def probe(path: Path) -> VideoInfo:
    """Read every packet without decoding it, which is quick and finds a file that was cut short."""
    listing = run(["-i", url(path), "-map", "0:V:0", "-c", "copy", "-f", "framecrc", "-"], path)
    packets = re.findall(r"^0, *-?\d+, *(-?\d+), *(\d+),.*?(?:F=(0x\w+).*)?$", listing.stdout, re.MULTILINE)
    shown = np.array([(int(pts), int(length)) for pts, length, flags in packets if not int(flags or "0", 16) & 4])
    header = re.search(r"^#tb 0: (\S+)$.*^#dimensions 0: (\d+)x(\d+)$", listing.stdout, re.MULTILINE | re.DOTALL)
    if header is None or not len(shown):
        raise InputError(f"{path}: the video has no frames")
    tick, width, height = float(Fraction(header[1])), int(header[2]), int(header[3])
    if max(height, width) > MAX_SIDE:
        raise InputError(f"{path}: the picture is {width}x{height}; the limit is {MAX_SIDE} pixels a side")
    if re.search(r"Video: .*(smpte2084|arib-std-b67)", listing.stderr):
        raise InputError(f"{path}: the video is HDR; record or export it in standard range")
    rotation = re.search(r"rotation of (-?[\d.]+) degrees", listing.stderr)
    turns = round(float(rotation[1]) / 90) % 4 if rotation else 0
    pts, lengths = shown[shown[:, 0].argsort()].T
    last_length = lengths[-1] or np.diff(pts[-2:]).sum()
    sampling = "(420|444)" if is_small((height, width)) else "420"
    standard_stream = rf"Input #0, mov,mp4(?s:.*?)Video: h264 .*yuv{sampling}p\(tv, bt709.*(?s:.*)Output #0"
    return VideoInfo(
        path,
        size=(width, height) if turns % 2 else (height, width),
        times=(pts - pts[0]) * tick,
        seconds=float((pts[-1] + last_length - pts[0]) * tick),
        is_standard=bool(re.search(standard_stream, listing.stderr))
        and path.suffix.lower() == ".mp4"
        and not turns
        and len(shown) == len(packets),
        is_420=bool(re.search(r"Video: .*yuvj?420p", listing.stderr)),
    )


def convert(
    source: VideoInfo, target: Path, fps: float, start: float = 0.0, size: Size | None = None, crf: int = DEFAULT_CRF
) -> int:
    """Write `source` from `start` seconds on at a game's rate, and count the frames. A suitable file is copied."""
    size, frames = size or source.size, source.frames_at(fps, start)
    if source.is_standard and source.has_rate(fps) and start == 0 and size == source.size:
        shutil.copyfile(source.path, target)
    else:
        run(conversion_arguments(source, target, fps, start, size, crf), source.path)
    return frames


def conversion_arguments(source: VideoInfo, target: Path, fps: float, start: float, size: Size, crf: int) -> list[str]:
    retime = [
        "settb=AVTB",
        f"setpts=PTS-STARTPTS+({TIE_SECONDS - start:.6f})/TB",
        f"fps={rate(fps)}:start_time=0",
        "tpad=stop=-1:stop_mode=clone",  # the frame count below ends the video, so it never hangs on a rounding
    ]
    full_colour = is_small(size) and not (source.is_420 and size == source.size)  # or there is none to keep
    return [
        *("-i", url(source.path), "-map", "0:V:0", "-map_metadata", "-1", "-map_chapters", "-1"),
        *("-frames:v", str(source.frames_at(fps, start))),
        *encoding_arguments(target, fps, source.size, size, crf, full_colour, retime),
    ]


def is_small(size: Size) -> bool:
    return max(size) <= SMALL_SIDE


def encoding_arguments(
    target: Path,
    fps: float,
    source_size: Size,
    size: Size,
    crf: int,
    full_colour: bool,
    filters: Sequence[str] = (),
    compact: bool = False,
) -> list[str]:
    """H.264 in BT.709, with a key frame every second so that a clip can be read from anywhere.

    `compact` halves a file with a slow search and fewer key frames, which only small pictures can afford.
    """
    preset, key_interval = ("veryslow", 64) if compact else ("veryfast", max(1, round(fps)))
    (height, width), (top, left) = cover(source_size, size)
    has_odd_side = any(side % 2 for side in (*size, top, left))
    filters = [
        *filters,
        f"scale={width}:{height}:out_color_matrix=bt709:out_range=tv:flags=bilinear+accurate_rnd+full_chroma_int",
        "format=yuv444p" if full_colour or has_odd_side else "format=yuv420p",
        f"crop={size[1]}:{size[0]}:{left}:{top}",
        *(["format=yuv420p"] if not full_colour and size[0] % 2 == size[1] % 2 == 0 else []),
        "setsar=1",
        "setparams=range=tv:colorspace=bt709:color_primaries=bt709:color_trc=bt709",
    ]
    return [
        *("-vf", ",".join(filters), "-c:v", "libx264", "-preset", preset, "-crf", str(crf)),
        *("-g", str(key_interval), "-movflags", "+faststart", "-f", "mp4", url(target)),
    ]


def command(arguments: Sequence[str]) -> list[str]:
    import imageio_ffmpeg

    return [imageio_ffmpeg.get_ffmpeg_exe(), "-hide_banner", "-nostats", "-y", "-v", "level+info", *arguments]


def run(arguments: Sequence[str], source: Path) -> subprocess.CompletedProcess[str]:
    """Run ffmpeg on `source`. It exits with 0 on some damaged files, so its log decides."""
    if not source.is_file():
        raise InputError(f"{source}: no such file")
    result = subprocess.run(
        command(arguments), stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
    )
    cause = first_error(result.stderr)
    if cause or result.returncode:
        from_output = re.search(r"No space left|Permission denied|quota exceeded", result.stderr)
        fault = f"ffmpeg failed: {from_output[0]}" if from_output else "the video is truncated, damaged or not a video"
        raise InputError(f"{source}: {fault} ({cause or f'exit status {result.returncode}'})")
    return result


def first_error(log: str) -> str | None:
    faults = r"\[(?:error|fatal)\] *(.+)|\[warning\] *(Packet corrupt|corrupt decoded frame)"
    found = re.search(rf"^(?:\[[^]]* @ \w+\] )*(?:{faults})", log, re.MULTILINE)
    return (found[1] or found[2]).strip() if found else None


def rate(fps: float) -> Fraction:
    return Fraction(fps).limit_denominator(1001)


def url(path: Path) -> str:
    """A path in the form that ffmpeg never takes for an option or a protocol."""
    return f"file:{path.absolute()}"
