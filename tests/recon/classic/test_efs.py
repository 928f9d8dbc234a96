from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from common.errors import PlenorigError
from common.progress import ignore_progress
from recon import spectrum
from recon.field import grid_positions
from recon.methods.efs_classic import examples, training
from recon.methods.efs_classic.losses import Perceptual, compute_epi_loss, compute_spectrum_loss
from recon.methods.efs_classic.rail import select_camera_windows
from recon.methods.efs_classic.synthesis import synthesize_views
from recon.methods.efs_classic.training import train
from recon.metrics import compute_psnr
from recon.options import Options
from recon.training.config import TrainingPlan
from recon.training.layered_scenes import IDEAL_LAYER_CAMERAS, generate_layered_field
from recon.weights import get_shipped_path, load_weights, save_weights

CPU = torch.device("cpu")


def scene(grid, size=(24, 120), parallax_px=1.5, positions=None):
    positions = grid_positions(grid) if positions is None else positions
    return generate_layered_field(11, positions, size, parallax_px, grid=grid, cameras=IDEAL_LAYER_CAMERAS)


def solve(field, cameras, weights=None, memory_mb=1024, **settings):
    """The other views of `field`, and their mean PSNR."""
    others = np.setdiff1d(np.arange(len(field)), cameras)
    options = Options(weights, memory_mb, {name: str(value) for name, value in settings.items()})
    views, _ = synthesize_views(
        field.subset(list(cameras)), field.positions[others], CPU, options, ignore_progress
    )
    return views, np.mean([compute_psnr(*pair) for pair in zip(views, field.views[others], strict=True)])


def test_the_shipped_networks_beat_the_linear_stages():
    field = scene((1, 31))
    projection, anchored, full = (
        solve(field, range(0, 31, 10), stage=stage)[1] for stage in ("projection", "anchored", "full")
    )
    assert projection + 3 < anchored < full - 2
    assert get_shipped_path("efs-classic").stat().st_size < 5e6
    assert load_weights(get_shipped_path("efs-classic"), "efs-classic")[1]["command"].startswith(
        "plenorig train"
    )


def test_references_cover_the_rail_and_overlap():
    even = np.arange(11.0)
    assert select_camera_windows(even, 0) == [slice(0, 5), slice(3, 8), slice(6, 11)]
    assert select_camera_windows(even, 1) == [slice(0, 11)]
    assert len(select_camera_windows(even, 99)) == 7
    assert select_camera_windows(np.array([0.0, 1, 5]), 0) == [slice(0, 2), slice(1, 3)]


@pytest.mark.parametrize(
    ("cameras", "settings"),
    [(range(0, 25, 4), {}), (range(0, 25, 4), {"references": 1}), ([0, 3, 10, 14, 24], {})],
)
def test_long_and_uneven_rails(cameras, settings):
    field = scene((1, 25), size=(16, 120))
    assert solve(field, cameras, **settings)[1] > solve(field, cameras, stage="anchored", **settings)[1] + 1


@pytest.mark.parametrize("cameras", [[0, 3, 12, 15], [0, 3, 4, 7, 12, 15]])
def test_full_parallax_goes_along_rows_and_then_columns(cameras):
    field = scene((4, 4), size=(48, 56), parallax_px=2.5)
    assert solve(field, cameras)[1] > solve(field, cameras, stage="anchored")[1] + 1


def test_a_vertical_rail_equals_a_horizontal_one_and_either_may_be_reversed():
    field = scene((1, 7), size=(16, 70))
    across, _ = solve(field, [0, 6])
    turned = replace(field, views=field.views.swapaxes(1, 2), positions=field.positions[:, ::-1], grid=(7, 1))
    assert np.array_equal(solve(turned, [0, 6])[0].swapaxes(1, 2), across)
    backwards = replace(field, views=field.views[::-1], handedness=(-1, 1))
    # The networks are not symmetric, but the stages before them are, to rounding.
    forward, backward = (solve(each, [0, 6], stage="anchored")[0] for each in (field, backwards))
    assert np.abs(forward[::-1].astype(int) - backward).max() <= 1


def test_unconverged_cameras_slightly_off_their_cells():
    positions = np.array([[0.25, 0.25], [2, 0], [4, 0], [5.75, -0.25], [0, 0]])
    field = scene((1, 7), size=(32, 160), positions=positions)
    shifts = (8 * (positions - (3, 0))).astype(int)
    views = np.stack([np.roll(view, -shift, (1, 0)) for view, shift in zip(field.views, shifts, strict=True)])
    nearer = replace(field, views=views, disparity_range=tuple(np.add(field.disparity_range, 8)))
    found, plain = solve(nearer, [0, 3])[0], solve(field, [0, 3])[0]
    for view, expected, shift in zip(found, plain, shifts[[1, 2, 4]], strict=True):
        # Apart from the borders this is one problem; a 2 px slip would give about 25 dB.
        assert compute_psnr(np.roll(view, shift, (1, 0))[4:-4, 40:-40], expected[4:-4, 40:-40]) > 32


def test_tiles_and_strips_leave_no_seams_in_16_bit_grey():
    field = scene((1, 5), size=(16, 500), parallax_px=1.0)
    field = replace(field, views=field.views[..., 1:2] * np.uint16(257))
    views, _ = solve(field, [0, 4])
    assert (views.dtype, views.shape) == (np.uint16, (3, 16, 500, 1))
    assert compute_psnr(solve(field, [0, 4], memory_mb=1)[0], views) > 55  # bfloat16 rounds by the batch
    narrow = replace(field, views=field.views[:, :, 90:250])  # The first seam, at 168, is in its middle.
    assert compute_psnr(solve(narrow, [0, 4])[0][:, :, 70:86], views[:, :, 160:176]) > 42


def test_parallax_beyond_the_training_range_is_scaled_into_it():
    field = scene((1, 3), size=(16, 300), parallax_px=25)
    blend = field.views[[0, 2]].mean(axis=0).round().astype(np.uint8)
    assert solve(field, [0, 2])[1] > compute_psnr(blend, field.views[1]) + 1


@pytest.mark.parametrize("cameras", [[1, 13, 24, 35, 47], [0, 6, 21, 27], [0, 5, 42, 47]])
def test_a_layout_without_complete_rows_is_refused_with_advice(cameras):
    with pytest.raises(
        PlenorigError, match=r"needs complete rows.*efs, dictionary, warp or dictionary-classic"
    ):
        solve(scene((7, 7), size=(16, 16)), cameras)


@pytest.mark.parametrize("setting", [{"references": -1}, {"layers": 0}, {"stage": "half"}])
def test_impossible_settings_are_refused(setting):
    with pytest.raises(PlenorigError, match=next(iter(setting))):
        solve(scene((1, 3)), [0, 2], **setting)


def test_weights_of_another_shape_are_refused(tmp_path):
    save_weights(tmp_path / "other", {"weight": torch.zeros(1)}, "efs-classic", {})
    with pytest.raises(PlenorigError, match="does not hold the tensors"):
        solve(scene((1, 3)), [0, 2], tmp_path / "other")


def test_the_spectrum_loss_charges_for_broken_symmetry():
    truth = spectrum.efs_from_stack(torch.rand(6, 16, generator=torch.Generator().manual_seed(0)))
    # A real error of 0.1 keeps the symmetry. An imaginary one is 0.2 from its mirror image, weighted 1.5.
    assert float(compute_spectrum_loss(truth + 0.1, truth)) == pytest.approx(0.1, abs=1e-4)
    assert float(compute_spectrum_loss(truth + 0.1j, truth)) == pytest.approx(0.4, abs=1e-4)


def test_the_perceptual_term_comes_from_a_vgg19_file(tmp_path):
    generator = torch.Generator().manual_seed(0)
    widths = {0: (64, 3), 2: (64, 64), 5: (128, 64), 7: (128, 128), 10: (256, 128)}
    stored = {"classifier.0.bias": torch.zeros(4096)}
    for layer, shape in (widths | dict.fromkeys((12, 14, 16), (256, 256))).items():
        stored[f"features.{layer}.weight"] = torch.randn(*shape, 3, 3, generator=generator) / (
            2 * shape[1] ** 0.5
        )
        stored[f"features.{layer}.bias"] = torch.zeros(shape[0])
    save_file(stored, tmp_path / "vgg.safetensors")
    torch.save(stored, tmp_path / "vgg.pth")
    first, second = (Perceptual(str(tmp_path / name)) for name in ("vgg.safetensors", "vgg.pth"))
    epis, truth = torch.rand(2, 1, 3, 3, 24, generator=generator)
    assert (
        compute_epi_loss(epis, truth, first)
        == compute_epi_loss(epis, truth, second)
        > compute_epi_loss(epis, truth) + 0.1
    )
    assert float(compute_epi_loss(truth, truth, first)) == pytest.approx(0, abs=1e-5)

    (tmp_path / "text.pth").write_text("not weights")
    for name, message in (("text.pth", "does not hold VGG19"), ("absent.pth", "no VGG19 weights file")):
        with pytest.raises(PlenorigError, match=message):
            Perceptual(str(tmp_path / name))


@pytest.mark.parametrize("own_fields", [False, True])
def test_training_is_seeded_and_moves_both_networks(tmp_path, monkeypatch, own_fields):
    monkeypatch.setattr(examples, "BATCH_PX", 1024)
    monkeypatch.setattr(training, "SPECTRUM_FRACTION", 0.5)
    fields = (scene((1, 5), size=(16, 40)),) if own_fields else ()
    for name in ("a", "b"):
        plan = TrainingPlan(tmp_path / name, steps=4, device="cpu", fields=fields, settings={"scenes": "3"})
        train(plan, ignore_progress)
    first, second = (
        load_weights(tmp_path / f"{name}.checkpoint.safetensors", "efs-classic checkpoint")[0]
        for name in "ab"
    )
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert first["dual_stream.phase.last.weight"].any()
    assert first["epi_network.unet.last.weight"].any()
    assert solve(scene((1, 3)), [0, 2], tmp_path / "a")[1] > 25


def test_fields_with_no_view_to_withhold_are_refused():
    with pytest.raises(PlenorigError, match="3 or more views"):
        examples.extract_rails([scene((2, 2), size=(16, 16))])
