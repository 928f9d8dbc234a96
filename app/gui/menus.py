"""The menu bar, and the list of shortcuts."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PyQt6.QtGui import QAction
from PyQt6.QtWidgets import QMenu

from app.gui.widgets import dialogs
from app.workflows.source import Source

if TYPE_CHECKING:
    from app.gui.window import MainWindow

RIG_FORMATS = {"opencv": ("OpenCV", ".yml"), "kalibr": ("Kalibr", ".yaml"), "anipose": ("anipose", ".toml")}
SHORTCUTS = """\
Everywhere   Ctrl+1, 2, 3  Capture, Calibrate, Review      Ctrl+R  Reconstruct
             Ctrl+O        Open a light field              Esc     Cancel the job
             Wheel         Zoom                            Z       1:1, or fit

Capture      Space  Still          R  Record or stop       L  Live light field
             C      Clipping       F  Focus aid            Double click  One camera alone

Calibrate    Space  Collect poses  K  Keep this one

Review       Click       Focus there                 [  ]        Focus farther, nearer
             Drag        Move the viewpoint          W A S D     Move it by one cell
             Drag a line, or hover with Shift: EPIs  Right drag  Pan
             Space       Parallax loop               Home        Back to the centre
             1 to 4      Refocus, pinhole, all sharp, median
             ,  .        Previous and next frame
"""

Entry = tuple[str, Callable[[], object]] | tuple[str, Callable[[], object], str] | QMenu | None
"""A title, what it does and perhaps its key; a submenu; or a separator."""


def _create_menu(window: "MainWindow", title: str, *entries: Entry) -> QMenu:
    menu = QMenu(title, window)
    for entry in entries:
        if entry is None:
            menu.addSeparator()
        elif isinstance(entry, QMenu):
            menu.addMenu(entry)
        else:
            action = QAction(entry[0], menu)
            action.triggered.connect(lambda _, run=entry[1]: run())
            action.setShortcut(entry[2] if len(entry) == 3 else "")
            menu.addAction(action)
    return menu


def _create_path_menu(
    window: "MainWindow", title: str, paths: Callable[[], Iterable[Path]], name: Callable[[Path], str]
) -> QMenu:
    """A submenu of paths to open, read afresh each time that it is shown."""
    menu = QMenu(title, window)

    def fill() -> None:
        menu.clear()
        for path in paths():
            menu.addAction(name(path).replace("&", "&&"), partial(window.open_path, path))
        if menu.isEmpty() and (note := menu.addAction("None yet")):
            note.setEnabled(False)

    menu.aboutToShow.connect(fill)
    return menu


def build_menus(window: "MainWindow") -> list[QMenu]:
    desk, review, tools, settings = window.desk, window.review, window.tools, window.capture.settings

    def shown() -> Source | None:
        return review.review.scene.source if review.review.scene else None

    file = _create_menu(
        window,
        "&File",
        ("Open a folder…", review.ask_folder, "Ctrl+O"),
        ("Open a file…", review.ask_file, "Ctrl+Shift+O"),
        _create_path_menu(
            window,
            "Open a reconstruction",
            lambda: desk.project.listing("fields")[::-1],
            lambda path: path.name,
        ),
        ("Reading options…", review.ask_how_to_read),
        ("Details", lambda: tools.describe(shown()), "Ctrl+I"),
        None,
        ("Reconstruct", window.reconstruct, "Ctrl+R"),
        ("Reconstruct every frame", lambda: tools.reconstruct_every_frame(review.review.scene, review.grid)),
        None,
        ("New or other project…", window.ask_project, "Ctrl+N"),
        _create_path_menu(window, "Recent projects", window.memory.recent_projects, str),
        ("Show the project's folder", lambda: dialogs.show_outside(desk.project.folder)),
        None,
        ("Quit", window.close, "Ctrl+Q"),
    )
    exports = [
        (f"{title}…", partial(tools.export_rig, kind, suffix))
        for kind, (title, suffix) in RIG_FORMATS.items()
    ]
    rig = _create_menu(
        window,
        "&Rig",
        ("Load camera settings…", settings.load),
        ("Save camera settings…", settings.save),
        None,
        ("Import a rig…", tools.import_rig),
        _create_menu(window, "Export the rig", *exports),
        ("Calibrate from a scene…", tools.calibrate_from_scene),
        ("Rectify pictures…", tools.rectify),
        ("Footage options…", tools.prompt_for_camera_options),
        None,
        ("Check the system", tools.check_system),
    )
    pages = [
        (window.tabs.tabText(place), partial(window.tabs.setCurrentIndex, place), f"Ctrl+{place + 1}")
        for place in range(window.tabs.count())
    ]
    view = _create_menu(
        window,
        "&View",
        *pages,
        None,
        ("Spectrum and quality", review.toggle_analysis, "Ctrl+B"),
        (
            "Full screen",
            lambda: window.showNormal() if window.isFullScreen() else window.showFullScreen(),
            "F11",
        ),
    )
    keys = ("Shortcuts", lambda: dialogs.Report(window, "Shortcuts", SHORTCUTS), "F1")
    return [
        file,
        rig,
        review.exports,
        view,
        _create_menu(window, "&Help", keys, ("Show the log", window.show_log)),
    ]
