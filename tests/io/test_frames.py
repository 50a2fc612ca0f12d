import pickle
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import av
import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from learnseg.io import frames as frames_module
from learnseg.io import read_frames, video, write_image
from learnseg.io.clips import list_clips, pair_frames
from learnseg.io.frames import sliding_windows

FRAMES = np.random.default_rng(0).integers(0, 256, (30, 32, 48, 3), np.uint8)


def write_video(path, frames=FRAMES, codec="FFV1"):
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f"draft{path.suffix}")
    size = frames[0].shape[1::-1]
    writer = cv2.VideoWriter(str(draft), cv2.VideoWriter.fourcc(*codec), 10, size)
    for frame in frames:
        writer.write(frame[..., ::-1].copy())
    writer.release()
    return draft.rename(path)


@pytest.mark.parametrize("name", ["a.avi", "été 1.mkv", "%03d.avi", "file:a.avi", "0.mkv"])
def test_a_lossless_video_gives_its_frames(name, tmp_path, monkeypatch):
    write_video(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(list(read_frames(name)), FRAMES)


def test_indices_are_exact_in_any_order(tmp_path):
    frames = read_frames(write_video(tmp_path / "a.mp4", codec="mp4v"))
    streamed = np.array(list(frames))
    order = np.random.default_rng(1).integers(-30, 30, 60)
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(frames.__getitem__, order)), streamed[order])
    for part in slice(3, 9), slice(25, 99), slice(-4, None), slice(9, 2, -3), slice(None, 5, -7):
        np.testing.assert_array_equal(list(read_frames(frames.path)[part]), streamed[part])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(frames))[7], streamed[7])
    for index in 30, -31:
        with pytest.raises(IndexError, match="it has 30"):
            frames[index]


@pytest.mark.parametrize("claimed", [3, 500])
def test_the_count_in_the_header_is_not_trusted(claimed, tmp_path):
    path = write_video(tmp_path / "a.avi")
    content = bytearray(path.read_bytes())
    for tag, offset in (b"avih", 24), (b"strh", 40):
        struct.pack_into("<I", content, content.find(tag) + offset, claimed)
    path.write_bytes(content)
    frames = read_frames(path)
    assert frames.estimate_length() == claimed
    assert len(frames) == 30
    np.testing.assert_array_equal(frames[-1], FRAMES[-1])


@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize(("cos", "sin", "turns"), [(1, 0, 0), (0, 1, -1), (-1, 0, 2), (0, -1, 1)])
def test_rotation_and_mirroring_are_applied(cos, sin, turns, mirror, tmp_path):
    path = write_video(tmp_path / "a.mp4", codec="mp4v")
    stored, content = read_frames(path)[0], bytearray(path.read_bytes())
    matrix = [entry << 16 for entry in (mirror * cos, sin, 0, mirror * -sin, cos)]
    struct.pack_into(">5i", content, content.rfind(b"tkhd") + 44, *matrix)
    path.write_bytes(content + b"\x7f\0\0\0a phone's own notes")
    np.testing.assert_array_equal(read_frames(path)[0], np.rot90(stored, turns)[:, ::mirror])


@pytest.mark.parametrize("suffix", ["avi", "mkv", "mp4"])
def test_a_cut_video_is_refused_quietly(suffix, tmp_path, capfd):
    path = write_video(tmp_path / f"a.{suffix}", codec="mp4v")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    capfd.readouterr()
    with pytest.raises(ValueError, match=rf"a\.{suffix}: the video is cut short"):
        read_frames(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"some notes\n" * 200, "not a video"),
        (b"ffconcat version 1.0\nfile a.avi\n", "not a video"),
        (b"\0\0\0\x10ftypisom\0\0\0\0", "damaged or unfinished"),
    ],
)
def test_other_files_are_refused_quietly(content, message, tmp_path, capfd):
    write_video(tmp_path / "a.avi")
    (tmp_path / "b.mp4").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_frames(tmp_path / "b.mp4")
    assert capfd.readouterr() == ("", "")


def encode(
    path, codec, frames=FRAMES, times=None, pixels=("rgb24", "yuv420p"), silence=0, options=None
):
    """Write a video, whose sound may start `silence` tenths of a second before its picture."""
    with av.open(str(path), "w") as file:
        picture = file.add_stream(codec, 10, options, width=48, height=32, pix_fmt=pixels[1])
        sound = file.add_stream("pcm_s16le", 8000, layout="mono") if silence else None
        for number in range(silence * 10):
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 80), np.int16), "s16", "mono")
            samples.rate, samples.pts = 8000, number * 80
            file.mux(sound.encode(samples))
        for time, array in zip(times or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(array, pixels[0])
            frame.pts = silence + time
            file.mux(picture.encode(frame))
        file.mux(picture.encode())
    return path


@pytest.mark.parametrize("noise", [1, 256])
@pytest.mark.parametrize("place", [0.3, 0.5, 0.8])
@pytest.mark.parametrize(
    ("suffix", "codec"), [("mp4", "mpeg4"), ("avi", "mpeg4"), ("mkv", "ffv1"), ("webm", "libvpx")]
)
def test_damage_inside_drops_no_frame_in_silence(suffix, codec, place, noise, tmp_path):
    path = encode(tmp_path / f"a.{suffix}", codec)
    assert len(read_frames(path)) == 30
    content = np.fromfile(path, np.uint8)
    spoiled = content[int(place * len(content)) :][: len(content) // 10]
    spoiled[:] = np.random.default_rng(0).integers(noise, size=len(spoiled))
    content.tofile(path)
    with pytest.raises(ValueError, match="damaged at frame"):
        list(read_frames(path))


def test_unused_space_after_the_last_frame_is_no_damage(tmp_path):
    path = write_video(tmp_path / "a.avi")
    content = bytearray(path.read_bytes() + bytes(500))
    struct.pack_into("<I", content, 4, len(content) - 8)
    path.write_bytes(content)
    np.testing.assert_array_equal(list(read_frames(path)), FRAMES)


@pytest.mark.parametrize("before_key", [0, 4])
def test_a_clip_that_was_cut_from_a_film_is_no_damage(before_key, tmp_path, caplog):
    options = {"x264-params": "open-gop=1:keyint=12:scenecut=0:b-adapt=0"}
    film = encode(tmp_path / "film.mkv", "libx264", options=options)
    with av.open(str(film)) as source, av.open(str(tmp_path / "a.mkv"), "w") as clip:
        stream = clip.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux() if packet.size]
        key = [number for number, packet in enumerate(packets) if packet.is_keyframe][1]
        for packet in packets[key - before_key :]:
            packet.stream = stream
            clip.mux(packet)
    np.testing.assert_array_equal(
        list(read_frames(tmp_path / "a.mkv")), list(read_frames(film))[12:]
    )
    assert "give no picture" in caplog.text


def test_a_late_picture_and_uneven_times_are_no_damage(tmp_path):
    times = [*range(10), *range(40, 80, 2)]
    path = encode(tmp_path / "a.mkv", "ffv1", times=times, pixels=("rgb24", "bgr0"), silence=600)
    np.testing.assert_array_equal(list(read_frames(path)), FRAMES)


@pytest.mark.parametrize("gap", [0, 5])
def test_a_jump_in_a_stream_without_structure_is_pointed_out(gap, tmp_path, caplog):
    path = encode(tmp_path / "a.wmv", "wmv2", times=[*range(10), *range(10 + gap, 30 + gap)])
    assert len(read_frames(path)) == 30
    assert ("missing before frame 10" in caplog.text) if gap else not caplog.text


def test_a_video_of_twelve_bits_keeps_them(tmp_path):
    deep = FRAMES[..., 0].astype(np.uint16) * 16
    path = encode(tmp_path / "a.avi", "ffv1", deep, pixels=("gray16le", "gray16le"))
    np.testing.assert_array_equal(list(read_frames(path)), deep)


def test_a_stack_keeps_its_channels_and_depth(tmp_path):
    deep, path = FRAMES[:5].astype(np.uint16) * 16, tmp_path / "a.tif"
    two = np.moveaxis(deep[..., :2], 3, 1)
    for expected, stored, options in (
        (deep, deep, {"photometric": "rgb"}),
        (deep[..., 0] / 7, deep[..., 0] / 7, {}),
        (deep[..., :2], two, {"imagej": True, "metadata": {"axes": "TCYX"}}),
    ):
        tifffile.imwrite(path, stored, **options)
        np.testing.assert_array_equal(np.array(list(read_frames(path))), expected, strict=True)
    tifffile.imwrite(path, two, imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(ValueError, match="5 × 2 slices run along several axes"):
        read_frames(path)


def test_a_pattern_is_no_file(tmp_path):
    write_image(tmp_path / "1.png", FRAMES[0])
    with pytest.raises(FileNotFoundError):
        read_frames(tmp_path / "%d.png")


def test_limits(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.avi")
    monkeypatch.setattr(frames_module, "MAX_FRAMES", 10)
    with pytest.raises(ValueError, match="limit of 10 frames"):
        len(read_frames(path))
    monkeypatch.setattr(video, "MAX_FRAME_PIXELS", 1000)
    with pytest.raises(ValueError, match="48×32 pixels, over the limit"):
        read_frames(path)


def test_streaming_takes_constant_memory(tmp_path):
    frames = read_frames(write_video(tmp_path / "a.avi", list(FRAMES) * 20, "MJPG"))
    tracemalloc.start()
    count = sum(1 for _ in sliding_windows(frames, 3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 600
    assert peak < 40 * FRAMES[0].nbytes


@pytest.mark.parametrize("length", [1, 2, 4, 9])
def test_sliding_windows(length):
    items = list(range(length))
    expected = [(k, items[max(k - 3, 0) : k + 4], min(k, 3)) for k in items]
    assert list(sliding_windows(items, 3)) == expected


def test_animations_and_stacks(tmp_path):
    few = FRAMES[:3] // 128 * 255
    first, *others = map(Image.fromarray, few)
    for name in "a.gif", "a.png", "a.tif":
        first.save(tmp_path / name, save_all=True, append_images=others)
        np.testing.assert_array_equal(list(read_frames(tmp_path / name)), few)
    deep = FRAMES[:5, ..., 0].astype(np.uint16) * 200
    tifffile.imwrite(tmp_path / "deep.tif", deep)
    np.testing.assert_array_equal(list(read_frames(tmp_path / "deep.tif")), deep)


def test_a_folder_is_in_natural_order_and_names_a_misfit(tmp_path):
    for frame, name in zip(FRAMES, ["f1.png", "f2.PNG", "f10.bmp"], strict=False):
        write_image(tmp_path / name, frame)
    for junk in "._f1.png", "Thumbs.db", "notes.txt":
        (tmp_path / junk).write_text("junk")
    np.testing.assert_array_equal(list(read_frames(tmp_path)), FRAMES[:3])
    write_image(tmp_path / "f3.png", FRAMES[0, :20])
    with pytest.raises(ValueError, match=r"f3\.png is 48×20 but f1\.png is 48×32"):
        list(read_frames(tmp_path))


def test_labels_are_paired_with_frames(tmp_path):
    video, folder = write_video(tmp_path / "clips/a.avi"), tmp_path / "clips/a_1"
    labels = ["a_12.png", "A/007.png", "a_1/2.png", "a_1_1.png"]
    for name in ["clips/a_1/1.png", "clips/a_1/2.png", *(f"labels/{one}" for one in labels)]:
        write_image(tmp_path / name, FRAMES[0])
    clips = list_clips(tmp_path / "clips")
    pairs = pair_frames(clips, tmp_path / "labels")
    keys = [(video, 12), (video, 7), (folder, 1), (folder, 0)]
    assert [pairs[key] for key in keys] == [tmp_path / "labels" / name for name in labels]
    for name, message in ("a.png", "no frame"), ("b_1.png", "no clip"), ("a_7.png", "same frame"):
        write_image(tmp_path / "labels" / name, FRAMES[0])
        with pytest.raises(ValueError, match=message):
            pair_frames(clips, tmp_path / "labels")
        (tmp_path / "labels" / name).unlink()
