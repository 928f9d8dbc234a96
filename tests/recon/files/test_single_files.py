"""Arrays, sheets and videos, written as other tools write them."""

from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
from scipy.io import savemat

from common.errors import PlenorigError
from common.images import write_image
from recon import load
from recon.files import Hints, read
from tests.recon.files.scene import assert_same_views, scene

FIELD = scene((5, 6))
BLOCK = FIELD.views.reshape(5, 6, 48, 64, 3)
MOSAIC = BLOCK.transpose(0, 2, 1, 3, 4).reshape(240, 384, 3)
LENSLET = BLOCK.transpose(2, 0, 3, 1, 4).reshape(240, 384, 3)


def write_h5(path, **arrays):
    h5py = pytest.importorskip("h5py")
    with h5py.File(path, "w", userblock_size=512 if path.suffix == ".mat" else 0) as file:
        file.update(arrays)
    return path


@pytest.mark.parametrize(
    "array",
    [
        BLOCK,
        BLOCK / 255,
        BLOCK.astype(np.float32),
        BLOCK.astype(np.int64),
        np.concatenate([BLOCK, BLOCK[..., :1]], axis=4),
        BLOCK.transpose(4, 0, 1, 2, 3),
        BLOCK.transpose(0, 1, 4, 2, 3),
        BLOCK.transpose(2, 3, 0, 1, 4),
        BLOCK.transpose(1, 0, 2, 3, 4),
        BLOCK.T,
        FIELD.views,
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_arrays_open_in_every_common_order(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    assert_same_views(load(tmp_path / "a.npy"), FIELD)


def test_matlab_old_and_new(tmp_path):
    savemat(tmp_path / "old.mat", {"LF": BLOCK / 255, "K": np.eye(3), "note": "x"}, do_compression=True)
    assert_same_views(load(tmp_path / "old.mat"), FIELD)
    deep = scene((3, 3), bits=16)
    weighted = np.concatenate([deep.views, deep.views[..., :1]], axis=3).reshape(3, 3, 48, 64, 4)
    assert_same_views(load(write_h5(tmp_path / "new.mat", LF=weighted.T)), deep)
    grey = scene((3, 3), grey=True)
    assert_same_views(load(write_h5(tmp_path / "grey.mat", LF=grey.views.reshape(3, 3, 48, 64).T)), grey)


def test_fine_floats_get_16_bits(tmp_path):
    deep = scene(bits=16)
    np.save(tmp_path / "a.npy", deep.views.reshape(3, 3, 48, 64, 3).astype(np.float32) / 65535)
    assert_same_views(load(tmp_path / "a.npy"), deep)


def test_transposed_luma_mosaics_need_the_view_count(tmp_path):
    luma = (MOSAIC[..., 0] / 255).astype(np.float32).T
    path = write_h5(
        tmp_path / "sr.h5", Hr_SAI_y=luma, Lr_SAI_y=luma[::2, ::2], Sr_SAI_cbcr=np.zeros((2, 384, 240))
    )
    with pytest.raises(PlenorigError, match="--views"):
        load(path)
    assert_same_views(load(path, hints=Hints(views=(5, 6))), replace(FIELD, views=FIELD.views[..., :1]))


def test_scenes_in_ycbcr(tmp_path):
    red, green, blue = np.moveaxis(BLOCK / 255, 4, 0)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    ycbcr = np.stack(
        [16 + 219 * luma, 128 + 112 * (blue - luma) / 0.886, 128 + 112 * (red - luma) / 0.701], 4
    )
    path = write_h5(tmp_path / "jin.h5", LFI_ycbcr=np.stack([0 * ycbcr, ycbcr]).round().astype(np.uint8))
    # Half a level of rounding in luma and in chroma grows to 0.58 + 1.01 levels of blue.
    np.testing.assert_allclose(load(path, hints=Hints(frame=1)).views.astype(int), FIELD.views, atol=2)


def test_unclear_arrays_name_their_flag(tmp_path):
    path = write_h5(tmp_path / "two.h5", left=BLOCK, right=BLOCK[::-1])
    with pytest.raises(PlenorigError, match=r"--dataset with one of 'left', 'right'"):
        load(path)
    assert_same_views(load(path, hints=Hints(dataset="left")), FIELD)
    np.save(tmp_path / "a.npy", scene().views.reshape(3, 3, 48, 64, 3).transpose(0, 1, 4, 2, 3))
    with pytest.raises(PlenorigError, match="--axes, such as krcyx or rckyx"):
        load(tmp_path / "a.npy")
    assert_same_views(load(tmp_path / "a.npy", hints=Hints(axes="rckyx")), scene())


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([Touch(tmp_path / "ran")]))
    with pytest.raises(PlenorigError, match=r"a\.npy"):
        load(tmp_path / "a.npy")
    assert not (tmp_path / "ran").exists()


def test_a_huge_array_is_refused_unread(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "big.h5", "w") as file:
        file.create_dataset("LF", (99, 99, 9000, 9000, 3), np.uint8, chunks=(1, 1, 64, 64, 3))
    with pytest.raises(PlenorigError, match="the limit is 32 GiB"):
        load(tmp_path / "big.h5")


@pytest.mark.parametrize("array", [np.where(BLOCK > 200, np.nan, 0.5), BLOCK / 127.5 - 1, BLOCK / 50])
def test_values_that_are_not_pixels_are_refused(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(PlenorigError, match="not pixels"):
        load(tmp_path / "a.npy")


@pytest.mark.parametrize("sheet", [MOSAIC, LENSLET], ids=["mosaic", "lenslet"])
def test_one_flag_opens_a_sheet(tmp_path, sheet):
    write_image(tmp_path / "s.png", sheet)
    with pytest.raises(PlenorigError, match="--views"):
        load(tmp_path / "s.png")
    assert_same_views(load(tmp_path / "s.png", hints=Hints(views=(5, 6))), FIELD)
    with pytest.raises(PlenorigError, match="neither a mosaic nor a lenslet"):
        load(tmp_path / "s.png", hints=Hints(views=(4, 4)))


def test_eslf_has_14_views_a_side_and_a_dark_rim(tmp_path):
    block = scene((14, 14)).views.reshape(14, 14, 48, 64, 3)
    lit = np.hypot(*(np.indices((14, 14)) - 6.5)) < 6
    write_image(
        tmp_path / "IMG_1_eslf.png",
        (block * lit[..., None, None, None]).transpose(2, 0, 3, 1, 4).reshape(672, 896, 3),
    )
    np.testing.assert_array_equal(
        load(tmp_path / "IMG_1_eslf.png").views, block[3:11, 3:11].reshape(64, 48, 64, 3)
    )
    assert load(tmp_path / "IMG_1_eslf.png", hints=Hints(central=(7, 7))).grid == (7, 7)


def test_a_quilt_starts_at_the_bottom_left(tmp_path):
    rail = scene((1, 6))
    quilt = np.vstack([np.hstack(rail.views[3:]), np.hstack(rail.views[:3])])
    write_image(tmp_path / "toy_qs3x2a1.333.png", quilt)
    assert_same_views(load(tmp_path / "toy_qs3x2a1.333.png"), rail)
    write_image(tmp_path / "toy_qs3x2a0.8.png", quilt)
    assert load(tmp_path / "toy_qs3x2a0.8.png").size == (80, 64)
    write_image(tmp_path / "toy.png", quilt)
    with pytest.raises(PlenorigError, match="--layout quilt"):
        load(tmp_path / "toy.png", hints=Hints(views=(2, 3), layout="mosaic"))
    assert_same_views(load(tmp_path / "toy.png", hints=Hints(views=(2, 3), layout="quilt")), rail)


def write_video(path, views, codec="libx264rgb", pixels="rgb24"):
    with av.open(
        str(path), "w", options={"movflags": "+faststart"} if path.suffix == ".mp4" else {}
    ) as video:
        stream = video.add_stream(codec, 25, options={"qp": "0"} if codec == "libx264rgb" else {})
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *views.shape[1:3], pixels
        for view in views:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(view.squeeze(), format=pixels)))
        video.mux(stream.encode())
    return path


def test_a_sweep_is_a_rail(tmp_path):
    rail = scene((1, 21))
    assert_same_views(load(write_video(tmp_path / "s.mp4", rail.views)), rail)
    np.testing.assert_array_equal(load(tmp_path / "s.mp4", hints=Hints(every=2)).views, rail.views[::2])
    deep = scene((1, 7), bits=16, grey=True)
    assert_same_views(load(write_video(tmp_path / "s.mkv", deep.views, "ffv1", "gray16le")), deep)


def test_a_sweep_that_rests_and_speeds_up_is_measured(tmp_path):
    places = np.array([0, 0, 0, *range(9), *range(10, 21, 2), 20, 20])
    reading = read(write_video(tmp_path / "s.mp4", scene((1, 21)).views[places]))
    columns = reading.field.positions[:, 0]
    # Even spacing would be out by up to 3.4 steps of the rail; flow on 64 pixels is good to under one.
    np.testing.assert_allclose(columns / columns[-1] * 20, np.unique(places), atol=1)


def test_a_slow_compressed_sweep_stays_evenly_spaced(tmp_path):
    texture = scene((1, 1)).views[0]
    slides = [cv2.warpAffine(texture, np.array([[1, 0, -0.15 * n], [0, 1, 0]]), (56, 48)) for n in range(40)]
    with av.open(str(tmp_path / "s.mp4"), "w") as video:
        stream = video.add_stream("libx264", 25, width=56, height=48)
        for slide in [*(av.VideoFrame.from_ndarray(slide, format="rgb24") for slide in slides), None]:
            video.mux(stream.encode(slide))
    assert load(tmp_path / "s.mp4").is_dense


def test_a_sweep_that_turns_back_is_refused(tmp_path):
    with pytest.raises(PlenorigError, match="one direction"):
        load(write_video(tmp_path / "s.mp4", scene((1, 9)).views[[*range(9), *range(7, 0, -1)]]))


@pytest.mark.parametrize("name", ["a.npy", "a.mat", "a.h5", "a.mp4", "a.mkv", "a_qs6x5a1.33.png"])
def test_a_truncated_file_gets_one_line_that_names_it(tmp_path, name):
    path, rail = tmp_path / name, scene((1, 21)).views
    {
        ".npy": lambda: np.save(path, BLOCK),
        ".mat": lambda: savemat(path, {"LF": BLOCK}),
        ".h5": lambda: write_h5(path, LF=BLOCK),
        ".mp4": lambda: write_video(path, rail),
        ".mkv": lambda: write_video(path, rail),
        ".png": lambda: write_image(path, MOSAIC),
    }[path.suffix]()
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(PlenorigError, match=rf"\A[^\n]*{name} is not[^\n]*\Z"):
        load(path)
