import threading
from dataclasses import replace

import numpy as np
import pytest
from PyQt6.QtCore import QPoint, QPointF, Qt
from PyQt6.QtGui import QWheelEvent

import recon
from app.workflows.capture import record
from app.workflows.reconstruct import Recipe
from app.workflows.source import Source
from common.images import read_image, write_image
from drivers import VirtualArray
from recon import rendering
from recon.metrics import compute_psnr


@pytest.fixture
def user(launch, project, fields):
    """With the sparse scene open and measured."""
    user = launch(project, Source(fields / "sparse"))
    user.settle()
    user.space = user.window.review
    user.model, user.viewer, user.panel = user.space.review, user.space.viewer, user.space.panel
    return user


def reconstruct(user):
    user.click(user.space.run)
    user.settle()
    return user.model.field


def shows(user, expected):
    user.settle()
    np.testing.assert_array_equal(user.viewer.frame.picture, expected)


def test_each_control_of_the_lens_reaches_the_picture(user):
    field, panel, model = reconstruct(user), user.panel, user.model
    user.click(user.viewer, user.viewer.to_widget(20, 15))
    assert model.look.crosshair == (20, 15)
    around = field.maps.disparity[13:18, 18:23]
    assert around.min() <= model.look.focus <= around.max()

    user.slide(panel.aperture, 0.5)
    user.choose(panel.shape, "Diamond")
    user.slide(panel.tilt, 0.7)
    user.click(panel.linear)
    look = model.look
    assert 0.4 < look.aperture < 0.6
    assert look.tilt[1] > 0
    lens = {"aperture": look.aperture * 4, "shape": "diamond"}
    shows(user, recon.refocus(field, look.focus, **lens, tilt=look.tilt, linear=False))
    user.click(panel.lens.buttons["median"])
    shows(user, recon.refocus(field, look.focus, **lens, tilt=look.tilt, median=True))
    user.press(Qt.Key.Key_3)
    shows(user, rendering.all_in_focus(field, **lens))

    user.click(user.viewer, user.viewer.to_widget(20, 15))  # The tilted plane passes through the point.
    assert model.look.focus + look.tilt[1] * (15 / 71 - 0.5) == pytest.approx(look.focus)
    user.slide(panel.shear, 0.9)
    user.settle()
    np.testing.assert_array_equal(user.viewer.epis[0].picture, recon.epi(field, y=15, shear=model.look.shear))


def test_dragging_the_scene_moves_the_camera_the_other_way(user):
    field, viewer, model = reconstruct(user), user.viewer, user.model
    user.drag(viewer, viewer.to_widget(10, 10), viewer.to_widget(18, 10))
    column, row = model.look.viewpoint
    assert 1 < column < 2
    assert row == 2
    shows(user, rendering.view_at(field, (column, row)))
    user.drag(user.panel.pad, QPoint(49, 49), QPoint(200, 200))
    shows(user, field.views[24])

    seen = set()
    user.click(user.panel.play)
    user.wait(lambda: seen.add(model.look.viewpoint) or len(seen) > 3)
    user.press(Qt.Key.Key_Home)
    shows(user, field.views[12])


def test_a_large_field_is_coarse_during_a_drag_and_exact_on_release(user, monkeypatch):
    field = reconstruct(user)
    monkeypatch.setattr("app.models.drawing.SHIFT_SAMPLES", field.views.size // 3)
    end = user.slide(user.panel.focus, 0.3, release=False)
    user.settle()
    exact, coarse = recon.refocus(field, user.model.look.focus), user.viewer.frame.picture
    assert coarse.shape == (36, 48, 3)
    small = rendering.shrink_field(recon.LightField(exact[None], [(0, 0)]), 2).views[0]
    assert (
        compute_psnr(coarse, small) > 33
    )  # Only interpolation differs; an unscaled disparity scores under 30.
    user.release(user.panel.focus.track, end)
    shows(user, exact)


def test_wipe_overlays_and_spectra_compare_sparse_with_dense(user):
    sparse, viewer = user.model.field, user.viewer
    assert user.viewer.epis[0].captured.tolist() == [True, False, True, False, True]
    dense = reconstruct(user)
    assert [title for title, *_ in user.space.spectrum.plots.columns] == ["captured, 5 views", "warp, 5×5"]
    user.choose(user.panel.against, "captured")
    shows(user, recon.refocus(dense, user.model.look.focus))
    np.testing.assert_array_equal(viewer.frame.other, recon.refocus(sparse, user.model.look.focus))
    top = viewer.visible().top() + 20
    user.drag(viewer, QPointF(viewer.wipe_x(), top), QPointF(viewer.visible().right() + 50, top))
    assert viewer.wipe == 1

    user.choose(user.panel.overlay, "Confidence")
    user.settle()
    assert viewer.frame.legend.high == "sure"
    assert user.panel.overlay.findText("Disaster areas") < 0


def test_zoom_keeps_the_pixel_under_the_pointer(user):
    viewer = user.viewer
    point, none = viewer.to_widget(40, 30), Qt.KeyboardModifier.NoModifier
    turn = QPoint(), QPoint(0, 360), Qt.MouseButton.NoButton, none, Qt.ScrollPhase.NoScrollPhase, False
    before = viewer.scale
    viewer.wheelEvent(QWheelEvent(point, point, *turn))
    assert viewer.scale > 1.5 * before
    assert viewer.to_picture(point) == pytest.approx(
        (40, 30), abs=0.1
    )  # The picture snaps to the screen's pixels.


def test_quality_is_estimated_without_the_truth_and_measured_with_it(user, fields, answer):
    dense, quality = reconstruct(user), user.space.quality
    user.space.analysis.setCurrentIndex(1)
    user.click(quality.estimate)
    user.settle()
    assert quality.headline.text().startswith("About")
    assert len(user.model.scene.scores["warp"].views) == 5

    answer(fields / "truth")
    user.click(quality.truth)
    user.settle()
    assert len(user.model.scene.scores["warp"].views) == 20
    user.click(quality.grid, quality.grid.to_widget((3, 1))[0])
    user.settle()
    expected = compute_psnr(dense.views[8], recon.load(fields / "truth").views[8])
    assert user.viewer.frame.caption == f"warp, column 3, row 1: {expected:.1f} dB"


def test_a_complete_field_is_held_out_or_put_on_a_finer_grid(user, fields, qtbot):
    user.window.open_path(fields / "truth")
    user.settle()
    with qtbot.captureExceptions() as raised:
        user.click(user.space.run)
    assert "choose a larger grid" in str(raised[0][1])
    user.space.analysis.setCurrentIndex(1)
    user.click(user.space.quality.thin)
    user.settle()
    assert len(user.model.scene.scores["warp"].views) == 20

    user.window.open_path(fields / "sparse")
    user.settle()
    user.space.columns.setValue(6)
    assert reconstruct(user).grid == (5, 6)


@pytest.fixture
def stalled(user, monkeypatch):
    """A reconstruction whose preview is on screen, and whose own method waits for the returned event."""
    gate, apply = threading.Event(), Recipe.apply

    def slowly(recipe, field, progress, geometry):
        while recipe.method != "warp" and not gate.wait(0.01):
            progress("Thinking", 0.5)
        return replace(apply(Recipe("warp"), field, geometry=geometry), method=recipe.method)

    monkeypatch.setattr(Recipe, "apply", slowly)
    user.choose(user.space.method, "dictionary")
    user.click(user.space.run)
    user.wait(lambda: user.viewer.frame.caption == "warp, 5×5")
    return gate


def test_the_preview_comes_first_and_the_chosen_method_is_saved(user, stalled, project):
    stalled.set()
    user.settle()
    assert user.viewer.frame.caption == "dictionary, 5×5"
    user.menu("File", "Open a reconstruction", "sparse-dictionary-001")
    user.settle()
    assert list(user.model.scene.versions) == ["captured", "dictionary"]


def test_cancelling_keeps_the_preview_and_writes_nothing(user, stalled, project):
    user.click(user.window.status.cancel)
    user.settle()
    assert user.model.look.version == "warp"
    assert user.space.run.isEnabled()
    assert not list(project.folder.glob("fields/*"))


def test_closing_during_a_reconstruction_stops_it(user, stalled, project):
    user.window.close()
    assert not list(project.folder.glob("fields/*"))


def test_a_reconstruction_is_saved_but_not_shown_over_another_scene(user, stalled, project, fields):
    user.window.open_path(fields / "truth")
    user.wait(lambda: user.model.scene.name == "truth")
    stalled.set()
    user.settle()
    assert list(user.model.scene.versions) == ["captured"]
    assert len(project.listing("fields")) == 1


def test_exports_take_what_is_on_screen(user, answer, tmp_path):
    reconstruct(user)
    user.slide(user.panel.aperture, 0.6)
    user.slide(user.panel.focus, 0.2)
    answer(tmp_path / "picture.png")
    user.menu("Export", "Refocused picture")
    user.settle()
    np.testing.assert_array_equal(read_image(tmp_path / "picture.png"), user.viewer.frame.picture)

    user.click(user.panel.linear)
    answer(tmp_path / "encoded.png")
    user.menu("Export", "Refocused picture")
    user.settle()
    np.testing.assert_array_equal(read_image(tmp_path / "encoded.png"), user.viewer.frame.picture)
    assert not np.array_equal(read_image(tmp_path / "picture.png"), user.viewer.frame.picture)

    answer(tmp_path / "stack")
    user.menu("Export", "Focal stack")
    assert "Slices" in user.fill(slices="many").problem.text()
    user.fill(slices="3")
    user.settle()
    assert len(list((tmp_path / "stack").glob("*.png"))) == 3


def test_a_layout_that_the_file_cannot_tell_is_asked_for(user, fields, tmp_path):
    views = recon.load(fields / "truth").views
    for number, view in enumerate(views[:10]):
        (tmp_path / "loose").mkdir(exist_ok=True)
        write_image(tmp_path / "loose" / f"shot{number}.png", view.astype(np.uint16)[..., :1] * 257)
    write_image(tmp_path / "sheet.png", np.hstack(views[10:15]))
    user.window.open_path(tmp_path / "sheet.png")
    assert "--views" in user.wait_for_error()
    user.click(user.window.banner.remedy)
    user.fill(views="1x5")
    user.settle()
    assert user.model.field.grid == (1, 5)
    assert user.viewer.epis[1] is None  # A rail has one EPI.

    user.window.review.open(Source(tmp_path / "loose", hints=replace(user.space.source.hints, views=(2, 5))))
    user.settle()
    assert user.viewer.frame.picture.shape == (72, 96, 3)  # 16-bit grey is shown too.


def test_the_timeline_scrubs_a_take_that_was_recorded_before_calibrating(launch, calibrated):
    with VirtualArray(size=(320, 240)) as array:
        take = record(array, calibrated.new_path("takes", "take"), sets=4)
    user = launch(calibrated, Source(take.path, grid=(3, 3)))
    space = user.window.review
    user.settle()
    first = space.review.field.views
    end = user.slide(space.timeline, 1.0, release=False)
    user.settle()
    assert (space.review.scene.frame, space.review.look.version) == (3, "captured")
    assert not np.array_equal(space.review.field.views, first)
    user.release(space.timeline.track, end)
    user.settle()
    assert (space.review.scene.frame, space.review.look.version) == (3, "warp")


def test_the_options_reach_the_dictionary_whose_disaster_areas_are_overlaid(user, project, tmp_path):
    user.choose(user.space.method, "dictionary")
    user.click(user.space.options)
    assert "16 MB" in user.fill(memory_mb="1").problem.text()
    assert "does not exist" in user.fill(memory_mb="256", weights=str(tmp_path / "lost")).problem.text()
    user.choose(user.dialog().entries["device"].widget, "cpu")
    user.fill(weights="", settings="disaster-error=0")  # Whatever the weights, some patch is then a disaster.
    options = recon.Options(memory_mb=256, settings={"disaster-error": "0"})
    assert user.window.desk.recipe == Recipe("dictionary", "cpu", options)
    dense = reconstruct(user)
    assert dense.maps.disaster.shape == dense.size
    assert dense.maps.disaster.mean() > 0.5
    np.testing.assert_array_equal(recon.load(project.listing("fields")[0]).maps.disaster, dense.maps.disaster)

    plain = user.viewer.frame.picture
    user.choose(user.panel.overlay, "Disaster")
    user.settle()
    assert user.viewer.frame.legend.high == "coded again"
    assert not np.array_equal(user.viewer.frame.picture, plain)
    user.choose(user.panel.version, "warp")
    user.settle()
    assert user.panel.overlay.findText("Disaster areas") < 0
    assert user.viewer.frame.legend is None


def test_the_quality_option_reaches_the_saved_result(user, project, best_weights):
    user.choose(user.space.method, "warp")
    user.click(user.space.options)
    user.choose(user.dialog().entries["quality"].widget, "best")
    user.fill()
    assert reconstruct(user).quality == "best"
    assert recon.load(project.listing("fields")[0]).quality == "best"
