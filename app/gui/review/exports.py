"""The Export menu. Each export takes what is on screen: the focus, aperture, viewpoint and crosshair."""

from functools import partial
from itertools import groupby

from PyQt6.QtWidgets import QMenu, QWidget

from app.gui.desk import Desk
from app.gui.widgets import dialogs
from app.models.review import Review
from app.workflows.export import EXPORTS, ExportSettings, export
from recon.export.quilts import DISPLAYS

_RANGE = {"focus_range": ("Focus from, to", "Pixels per step; the whole scene if empty")}
_CLIP = {"seconds": ("Seconds", ""), "fps": ("Frames a second", "")}
QUESTIONS: dict[str, dialogs.Rows] = {
    "focal-stack": {"slices": ("Slices", ""), **_RANGE},
    "parallax": _CLIP,
    "focus-pull": {**_CLIP, **_RANGE},
    "html": {"title": ("Title", "")},
    "quilt": {
        "display": ("Display", {name: name for name in DISPLAYS}),
        "tiles": ("Rows, columns", "For a custom quilt"),
        "quilt_px": ("Width, height", "For a custom quilt"),
    },
}
"""What the screen cannot settle."""


class ExportMenu(QMenu):
    def __init__(self, desk: Desk, review: Review, parent: QWidget) -> None:
        super().__init__("&Export", parent)
        self._desk, self._review, self._parent = desk, review, parent
        for _, kinds in groupby(EXPORTS.items(), key=lambda entry: entry[1].group):
            for name, kind in kinds:
                self.addAction(f"{kind.title}…", partial(self.export, name))
            self.addSeparator()
        self.setEnabled(False)
        review.listeners.append(lambda: self.setEnabled(True))

    def export(self, name: str) -> None:
        look, scene = self._review.look, self._review.scene
        assert scene
        settings = ExportSettings(
            disparity=look.focus,
            aperture=0 if (name, look.lens) == ("refocus", "pinhole") else look.radius(self._review.field),
            shape=look.shape,
            position=look.viewpoint,
            tilt=look.tilt,
            median=look.lens == "median",
            linear=look.linear,
            pixel=look.crosshair,
            title=scene.name,
        )
        if name in QUESTIONS:
            write = partial(self._write, name)
            dialogs.Form(self._parent, EXPORTS[name].title, settings, QUESTIONS[name], write, "Export…")
        else:
            self._write(name, settings)

    def _write(self, name: str, settings: ExportSettings) -> None:
        assert self._review.scene
        kind, field, recipe = EXPORTS[name], self._review.field, self._desk.recipe
        suggestion = self._desk.project.new_path("exports", f"{self._review.scene.name}-{name}", kind.suffix)
        if out := dialogs.ask_new_file(self._parent, f"Export: {kind.title}", suggestion):
            # The dialog asked about this very file; a quilt's is renamed.
            agreed = out.is_file() and name != "quilt"
            self._desk.workers.start(
                f"Exporting {out.name}",
                lambda progress: export(
                    field, name, out, settings, recipe=recipe, overwrite=agreed, progress=progress
                ),
                lambda exported: self._desk.announce_saved(exported.path, exported.notes),
            )
