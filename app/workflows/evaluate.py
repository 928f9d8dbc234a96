"""Withholding views of a dense light field, and scoring a method on them."""

import csv
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from app.workflows.reconstruct import Recipe
from app.workflows.source import Source, open_source
from common.images import write_image
from common.progress import Progress, create_progress_subrange, ignore_progress, track_progress
from common.storage import write_directory_atomically
from recon import metrics
from recon.evaluation import predict_views, select_input_views
from recon.files.native import create_view_names

SCORES_FILE = "scores.csv"


@dataclass(frozen=True)
class ViewQuality:
    name: str
    row: float
    column: float
    psnr_db: float
    ssim: float


@dataclass(frozen=True)
class Evaluation:
    kept: int
    views: tuple[ViewQuality, ...]
    notes: tuple[str, ...]

    @property
    def mean_db(self) -> float:
        return float(np.mean([view.psnr_db for view in self.views]))

    @property
    def mean_ssim(self) -> float:
        return float(np.mean([view.ssim for view in self.views]))


def _write_scores(path: Path, views: list[ViewQuality]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["view", "row", "column", "psnr_db", "ssim"])
        table.writerows(
            [v.name, f"{v.row:g}", f"{v.column:g}", f"{v.psnr_db:.3f}", f"{v.ssim:.5f}"] for v in views
        )


def evaluate_method(
    source: Source,
    keep: str,
    recipe: Recipe,
    out: Path | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> Evaluation:
    """Score each withheld view. `out` receives the scores and an error map of each."""
    load_result = open_source(
        source, create_progress_subrange(progress, 0, 0.05), device=recipe.device, check_light_fields=False
    )
    field, names = load_result.field, create_view_names(load_result.field)
    kept = select_input_views(field, keep)
    withheld = np.setdiff1d(np.arange(len(field)), kept)
    if out:
        source.require_safe_from(out, load_result.files)
    with (
        write_directory_atomically(out, overwrite=overwrite, marker=SCORES_FILE)
        if out
        else nullcontext() as folder
    ):
        pictures = predict_views(
            field.subset(kept),
            field.positions[withheld],
            recipe.method,
            device=recipe.device,
            options=recipe.options,
            progress=create_progress_subrange(progress, 0.05, 0.8),
        )
        views = []
        for at, view in enumerate(
            track_progress(withheld, "Scoring the views", create_progress_subrange(progress, 0.8, 1))
        ):
            pair, (column, row) = (pictures[at], field.views[view]), field.positions[view].tolist()
            views.append(
                ViewQuality(
                    Path(names[view]).stem,
                    row,
                    column,
                    metrics.compute_psnr(*pair),
                    metrics.compute_ssim(*pair),
                )
            )
            if folder:
                write_image(folder / f"{views[-1].name}_error.png", metrics.render_error_map(*pair))
        if folder:
            _write_scores(folder / SCORES_FILE, views)
    return Evaluation(len(kept), tuple(views), tuple(load_result.notes))
