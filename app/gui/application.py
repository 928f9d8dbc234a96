"""Starts the process's one application: the log, the look, the window, and slow imports behind it."""

import ctypes
import gc
import os
import signal
import sys
from functools import partial
from importlib import import_module, util
from logging import Formatter
from logging.handlers import RotatingFileHandler
from pathlib import Path
from types import TracebackType

from PyQt6.QtCore import QMessageLogContext, QTimer, QtMsgType, qInstallMessageHandler
from PyQt6.QtWidgets import QApplication

from app.gui.jobs import format_error_message, log, log_path
from app.gui.theme import apply_theme
from app.gui.window import MainWindow
from app.workflows.project import Project
from app.workflows.source import Source

FIRST_PAINT_MS = 100
SLOW_MODULES = "calibration.solver.pipeline", "calibration.coverage", "recon.pipeline", "recon.spectrum"


def _log_qt_message(kind: QtMsgType, _: QMessageLogContext, text: str | None) -> None:
    """Qt aborts after a fatal message, which at start-up means that it cannot reach a display."""
    log.warning("Qt: %s", text)
    if kind == QtMsgType.QtFatalMsg and QApplication.primaryScreen() is None:
        print("plenorig: Qt cannot open the display; `plenorig doctor` says what is missing", file=sys.stderr)
        os._exit(1)


def _import_slow_modules(window: MainWindow) -> None:
    """On a worker, without holding the interpreter for long enough to stall the window."""
    gc.disable()  # A full collection over these modules takes a tenth of a second, so they are exempted.
    try:
        spec = util.find_spec("torch")
        if sys.platform == "linux" and spec and spec.origin:
            # Python loads a library with the interpreter locked; a foreign call does not lock it.
            library = Path(spec.origin).with_name("lib") / "libtorch.so"
            ctypes.CDLL(None).dlopen(os.fsencode(library), os.RTLD_LAZY)
        for name in SLOW_MODULES:
            if not window.desk.workers.closed:
                import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def launch(project: Project, source: Source | None = None) -> tuple[QApplication, MainWindow]:
    """Show the window. The caller runs the event loop."""
    log_path().parent.mkdir(parents=True, exist_ok=True)
    handler = RotatingFileHandler(log_path(), maxBytes=2**20, backupCount=2, encoding="utf-8")
    handler.setFormatter(Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    qInstallMessageHandler(_log_qt_message)
    application = QApplication(["plenorig"])
    application.setApplicationName("Plenorig")
    apply_theme(application)
    window = MainWindow(project, source)

    def report(_: type[BaseException], error: BaseException, __: TracebackType | None) -> None:
        window.show_error(format_error_message(error))

    sys.excepthook = report
    # The GUI thread waits this long each time that a worker has the interpreter.
    sys.setswitchinterval(0.001)
    window.show()
    workers = window.desk.workers
    importing = partial(workers.attempt, partial(_import_slow_modules, window), None)
    QTimer.singleShot(FIRST_PAINT_MS, partial(workers.spawn, "imports", importing))
    return application, window


def run(project: Project, source: Source | None = None) -> None:
    """Until the window is closed. Ctrl-C and SIGTERM close it in good order."""
    application, window = launch(project, source)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: window.desk.workers.post(window.close))
    window.closed.connect(application.quit)  # Qt overlooks the closing of a window that hid itself.
    application.exec()
    window.close()
