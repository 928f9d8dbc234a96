"""How good a reconstruction under review is: against the truth, or by predicting each camera."""

from dataclasses import dataclass

import numpy as np

from app.workflows.demo import render_true_field
from app.workflows.reconstruct import Recipe
from app.workflows.rectify import LightFieldBuilder
from app.workflows.source import FrameReader, Source
from common.errors import PlenorigError
from common.images import Image
from common.progress import Progress, ignore_progress, track_progress
from drivers import VirtualArray, open_take
from recon import LightField, metrics


@dataclass(frozen=True, eq=False)
class ViewScore:
    position: tuple[float, float]
    psnr_db: float
    error: Image
    """A heat map of the difference from the truth."""

    @classmethod
    def of(cls, position: np.ndarray, picture: Image, truth: Image) -> "ViewScore":
        return cls(
            tuple(position.tolist()),
            metrics.compute_psnr(picture, truth),
            metrics.render_error_map(picture, truth),
        )


@dataclass(frozen=True)
class Scores:
    views: tuple[ViewScore, ...]
    estimated: bool
    """True if each camera was predicted from the others, for want of the truth."""

    @property
    def mean_db(self) -> float:
        return float(np.mean([view.psnr_db for view in self.views]))

    def nearest(self, position: tuple[float, float]) -> ViewScore:
        return min(self.views, key=lambda view: np.hypot(*np.subtract(view.position, position)))


def select_five_views(field: LightField) -> LightField:
    """A complete field as a sparse rig would have captured it."""
    from recon.evaluation import select_input_views

    return field.subset(select_input_views(field, "five"))


def render_simulated_truth(source: Source, progress: Progress = ignore_progress) -> LightField:
    """The true views for a take of the virtual array, which is built again from what the take records."""
    take, geometry = open_take(source.path), FrameReader.checked(source).geometry
    if not (geometry.rig and geometry.layout and geometry.rig.has_metric_scale):
        raise PlenorigError("the simulator's true views need a rig with metric scale; calibrate with a board")
    cameras, maker = take.cameras, LightFieldBuilder(geometry.rig, geometry.layout.field.grid)
    layout, seed = [camera.position or () for camera in cameras], int(cameras[0].serial[1:-3])
    with VirtualArray(layout, size=cameras[0].sensor_size, seed=seed) as array:
        return render_true_field(array, maker, take.read(source.hints.frame).time_s, progress)


def require_comparable(field: LightField, truth: LightField) -> None:
    if (truth.views.shape[1:], truth.views.dtype) != (field.views.shape[1:], field.views.dtype):
        kinds = [f"{f.size[1]}×{f.size[0]}×{f.views.shape[3]} {f.views.dtype}" for f in (truth, field)]
        raise PlenorigError("the true views are {}, but this light field's are {}".format(*kinds))


def score_against(field: LightField, truth: LightField, progress: Progress = ignore_progress) -> Scores:
    """Score each synthesised view that has a true one at its position."""
    pairs = [(index, truth.nearest(field.positions[index])) for index in sorted(field.synthesised)]
    pairs = [
        (own, true)
        for own, true in pairs
        if np.allclose(field.positions[own], truth.positions[true], atol=0.02)
    ]
    if not pairs:
        raise PlenorigError("none of the true views lies at the position of a synthesised one")
    views = [
        ViewScore.of(field.positions[own], field.views[own], truth.views[true])
        for own, true in track_progress(pairs, "Scoring the views", progress)
    ]
    return Scores(tuple(views), estimated=False)


def score_by_prediction(captured: LightField, recipe: Recipe, progress: Progress = ignore_progress) -> Scores:
    from recon.evaluation import predict_cameras

    predicted = predict_cameras(
        captured, recipe.method, device=recipe.device, options=recipe.options, progress=progress
    )
    return Scores(tuple(map(ViewScore.of, captured.positions, predicted, captured.views)), estimated=True)
