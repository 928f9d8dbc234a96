"""The Calibrate workspace's controls, in the order of the work: board, poses, solve, result."""

from pathlib import Path

from PyQt6.QtCore import QSignalBlocker, Qt
from PyQt6.QtWidgets import QComboBox, QListWidget, QListWidgetItem, QProgressBar, QWidget

import calibration
from app.gui.calibrate.session import Session
from app.gui.cameras import Cameras
from app.gui.desk import Desk
from app.gui.widgets import dialogs
from app.gui.widgets.controls import (
    create_button,
    create_column,
    create_label,
    create_row,
    create_section,
    create_toggle,
    set_role,
)
from app.gui.widgets.table import Table
from app.workflows.calibrate import VIRTUAL_BOARD
from app.workflows.poses import count_detections_per_frame
from common.progress import Progress
from common.storage import write_file_atomically

BOARDS = (str(VIRTUAL_BOARD), "chessboard:9x6:25mm", "charuco:12x9:30mm:22mm:5X5_1000", "circles:10x8:25mm")


class CalibratePanel(QWidget):
    def __init__(self, desk: Desk, cameras: Cameras, session: Session) -> None:
        super().__init__()
        self._desk, self._cameras, self._session = desk, cameras, session
        self.wants_one = False
        """Whether the preview should keep its next set, whatever the pose."""
        self.board = QComboBox()
        self.board.setEditable(True)
        self.board.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.board.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.board.addItems(BOARDS)
        self.board.setToolTip("Choose one, or type your own. A chessboard counts its inner corners.")
        self.board.activated.connect(self._choose_board)
        if typed := self.board.lineEdit():
            typed.editingFinished.connect(self._choose_board)
        self.print = create_button("Print…", self._print, tip="Save the board as a PDF, to scale")
        self.collect = create_toggle(
            "Collect poses", session.collect, "Keep the board whenever it is still and new (Space)"
        )
        self.keep = create_button(
            "Keep this one", self._keep_one, tip="Keep the next set, whatever the pose (K)"
        )
        self.files = create_button(
            "From files…", self.ask_pictures, tip="A take or other footage; see Rig > Footage options"
        )
        self.reset = create_button("Start over", session.start_over)
        self.completeness = QProgressBar()
        self.completeness.setTextVisible(False)
        self.frames = QListWidget()
        self.frames.setFixedHeight(144)
        self.frames.setToolTip("Untick a frame to solve without it")
        self.frames.itemChanged.connect(self._ticked)
        self.solve = create_button("Solve", session.solve)
        self.verdict, self.problems = create_label(wrap=True), create_label(role="warning", wrap=True)
        self.errors = Table("Camera", "Error, px", "Held out", "Frames")
        self.report = create_button(
            "Report…", self._save_report, tip="Every plot and figure, as one web page"
        )
        self.options = create_button("Options…", self._ask_options)
        poses = (
            create_row(self.collect, self.keep),
            create_row(self.files, self.reset),
            self.completeness,
            self.frames,
        )
        self.setLayout(
            create_column(
                create_section("Board", create_row(self.board, self.print, grow=self.board)),
                create_section("Poses", *poses, create_row(self.solve, self.options)),
                create_section("Result", self.verdict, self.problems, self.errors, self.report),
                spacing=14,
            )
        )
        for signal in (session.changed, cameras.changed, desk.workers.jobs_changed):
            signal.connect(self._refresh)
        self._refresh()

    def _choose_board(self) -> None:
        try:
            self._session.choose_board(self.board.currentText())
        finally:
            self.board.setEditText(str(self._session.board))

    def _keep_one(self) -> None:
        self.wants_one = True

    def _ticked(self, item: QListWidgetItem) -> None:
        self._session.drop(item.data(Qt.ItemDataRole.UserRole), item.checkState() != Qt.CheckState.Checked)

    def _print(self) -> None:
        board = self._session.board
        if out := dialogs.ask_new_file(
            self, "Save the board", self._desk.project.new_path("exports", "board", ".pdf")
        ):
            self._desk.workers.start(
                "Drawing the board",
                lambda _: calibration.write_board(board, out, overwrite=True),
                lambda paper: self._desk.noticed.emit(
                    f"Print {out} on {paper} at 100%, and check its ruler."
                ),
            )

    def ask_pictures(self) -> None:
        if path := dialogs.ask_folder(self, "Pictures of the board", self._desk.project.folder):
            self._session.open_pictures(path)

    def _ask_options(self) -> dialogs.Form:
        from calibration.solver.model import LENS_MODELS

        rows: dialogs.Rows = {
            "lens_model": (
                "Lens model",
                {"auto": "by held-out error", **{name: name for name in LENS_MODELS}},
            ),
            "focal_px": ("Focal length, px", "A starting value; found from the board if empty"),
            "convergence_mm": ("Converge at, mm", "The boards' distance if empty; inf for parallel views"),
            "flats": ("Flat frames", "A take or folder of an evenly lit wall, to match brightness"),
            "linear": ("Picture files", "hold linear light, not sRGB"),
        }
        session = self._session
        return dialogs.Form(
            self, "Calibration options", session.options, rows, lambda new: setattr(session, "options", new)
        )

    def _save_report(self) -> None:
        solution, suggestion = (
            self._session.solution,
            self._desk.project.new_path("exports", "calibration", ".html"),
        )
        if solution and (out := dialogs.ask_new_file(self, "Save the report", suggestion)):

            def work(_: Progress) -> Path:
                from calibration.report import render_report

                with write_file_atomically(out, overwrite=True) as scratch:
                    scratch.write_text(render_report(solution), encoding="utf-8")
                return out

            self._desk.workers.start("Writing the report", work, self._desk.announce_saved)

    def _refresh(self) -> None:
        session, is_free = self._session, not self._session.is_busy
        if not self.board.hasFocus():
            self.board.setEditText(str(session.board))
        self.collect.setChecked(session.is_collecting)
        self.collect.setEnabled(is_free and self._cameras.array is not None)
        self.keep.setEnabled(
            self.collect.isEnabled() and (session.poses is not None or not session.observations)
        )
        self.files.setEnabled(is_free)
        self.board.setEnabled(is_free)
        self.reset.setEnabled(is_free and session.observations is not None)
        self.solve.setEnabled(is_free and session.observations is not None)
        self.solve.setText("Solve again" if session.solution else "Solve")
        coverage = session.poses.coverage if session.poses else session.solution and session.solution.coverage
        self.completeness.setValue(round(100 * coverage.completeness) if coverage else 0)
        self._list_frames()
        self._show_result()

    def _list_frames(self) -> None:
        session = self._session
        seen = count_detections_per_frame(session.observations) if session.observations else {}
        errors_px = session.solution.quality.frame_rms_px if session.solution else {}
        self.frames.setVisible(bool(seen))
        with QSignalBlocker(self.frames):
            if self.frames.count() > len(seen):
                self.frames.clear()
            for place, (frame, cameras) in enumerate(seen.items()):
                if (item := self.frames.item(place)) is None:
                    item = QListWidgetItem(self.frames)
                    self.frames.scrollToBottom()
                error = f", {errors_px[frame]:.3f} px" if frame in errors_px else ""
                item.setText(f"Frame {frame}: {cameras} camera{'s' * (cameras > 1)}{error}")
                item.setData(Qt.ItemDataRole.UserRole, frame)
                item.setCheckState(
                    Qt.CheckState.Unchecked if frame in session.dropped else Qt.CheckState.Checked
                )

    def _show_result(self) -> None:
        rig = self._session.solution.rig if self._session.solution else self._desk.rig
        quality = rig.quality if rig else None
        if quality:
            errors = f"{quality.rms_px:.3f} px RMS, {quality.rectified_px:.3f} px rectified"
            text = f"{quality.verdict.capitalize()}: {errors}."
            role = "good" if quality.verdict == "good" else "bad"
            self.errors.fill(
                [
                    (name, f"{c.rms_px:.3f}", f"{c.held_out_px:.3f}", c.frames)
                    for name, c in quality.cameras.items()
                ]
            )
        elif rig and rig.scene_quality:
            text, role = f"From the scene: {rig.scene_quality.error_after_px:.3f} px rectified.", "dim"
        else:
            text, role = (
                "Imported, so its errors are unknown." if rig else "No rig yet. Collect poses to make one.",
                "dim",
            )
        self.verdict.setText(text)
        set_role(self.verdict, role)
        self.problems.setText("\n".join((*quality.problems, *quality.notes)) if quality else "")
        self.problems.setVisible(bool(self.problems.text()))
        self.errors.setVisible(quality is not None)
        self.report.setVisible(self._session.solution is not None)
