"""Dialogs: choosing files, editing any settings dataclass, and reading a report."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError
from PyQt6.QtCore import Qt, QUrl
from PyQt6.QtGui import QDesktopServices, QFontDatabase
from PyQt6.QtWidgets import QCheckBox, QDialog, QFileDialog, QFormLayout, QLineEdit, QPlainTextEdit, QWidget

from app.gui.widgets.controls import Choice, create_button, create_column, create_label, create_row
from common.errors import PlenorigError

Rows = Mapping[str, tuple[str, str | Mapping[Any, str]]]
"""By field name: its title in a form, and either a hint or the values to choose from."""
MAX_ROWS_PER_COLUMN = 14
"""More would not fit a screen that is 768 px high."""


def ask_folder(parent: QWidget, title: str, start: Path) -> Path | None:
    chosen = QFileDialog.getExistingDirectory(parent, title, str(start))
    return Path(chosen) if chosen else None


def ask_file(parent: QWidget, title: str, start: Path, kinds: str = "") -> Path | None:
    chosen, _ = QFileDialog.getOpenFileName(parent, title, str(start), kinds)
    return Path(chosen) if chosen else None


def ask_files(parent: QWidget, title: str, start: Path) -> tuple[Path, ...]:
    return tuple(map(Path, QFileDialog.getOpenFileNames(parent, title, str(start))[0]))


def ask_new_file(parent: QWidget, title: str, suggestion: Path) -> Path | None:
    """The dialog itself asks before it returns the name of an existing file."""
    suggestion.parent.mkdir(parents=True, exist_ok=True)
    chosen, _ = QFileDialog.getSaveFileName(parent, title, str(suggestion))
    return Path(chosen) if chosen else None


def show_outside(path: Path) -> None:
    """Open a file or directory in the system's own program for it."""
    QDesktopServices.openUrl(QUrl.fromLocalFile(str(path)))


class Dialog(QDialog):
    def __init__(self, parent: QWidget, title: str) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)


class Report(Dialog):
    def __init__(self, parent: QWidget, title: str, text: str) -> None:
        super().__init__(parent, title)
        self.text = QPlainTextEdit(text)
        self.text.setReadOnly(True)
        self.text.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.setLayout(
            create_column(self.text, create_row(None, create_button("Close", self.accept)), margin=12)
        )
        self.resize(760, 420)
        self.open()


class Entry:
    """An editor for one value, chosen by its type. Left empty, an optional value is None."""

    def __init__(self, kind: Any, value: Any, hint: str | Mapping[Any, str]) -> None:
        self._kind = kind
        choices = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
        self._plain, self._optional = choices[0], NoneType in choices
        self.widget: Choice | QCheckBox | QLineEdit
        if isinstance(hint, Mapping) or get_origin(self._plain) is Literal:
            listed = (
                hint if isinstance(hint, Mapping) else {each: str(each) for each in get_args(self._plain)}
            )
            self.widget = Choice({None: "automatic", **listed} if self._optional else listed)
            self.widget.select(value)
        elif kind is bool:
            self.widget = QCheckBox(hint)
            self.widget.setChecked(value)
        else:
            self.widget = QLineEdit(_as_text(value))
            self.widget.setPlaceholderText(hint)
            self.widget.setToolTip(hint)

    def value(self) -> Any:
        if isinstance(self.widget, Choice):
            return self.widget.value()
        if isinstance(self.widget, QCheckBox):
            return self.widget.isChecked()
        text = self.widget.text().strip()
        if not text and self._optional:
            return None
        typed: object = text
        if get_origin(self._plain) is tuple:
            typed = re.findall(r"[^\s,:;x×]+" if str not in get_args(self._plain) else r"[^\s,;]+", text)
        elif get_origin(self._plain) is dict:
            typed = dict(pair.partition("=")[::2] for pair in text.split())
        return TypeAdapter(self._kind).validate_python(typed)


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={each}" for name, each in value.items())
    if isinstance(value, tuple):
        return ", ".join(map(_as_text, value))
    return "" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


class Form(Dialog):
    """Edits the fields of a frozen dataclass that `rows` lists, each with a title and a hint or choices.

    The edited copy goes to `accepted`. If that raises a `PlenorigError`, the form stays open and says why.
    """

    def __init__(
        self,
        parent: QWidget,
        title: str,
        value: Any,
        rows: Rows,
        accepted: Callable[[Any], object],
        verb: str = "Apply",
    ) -> None:
        super().__init__(parent, title)
        self._value, self._rows, self._accepted = value, rows, accepted
        kinds = get_type_hints(type(value))
        self.entries = {
            name: Entry(kinds[name], getattr(value, name), hint) for name, (_, hint) in rows.items()
        }
        tables = [QFormLayout() for _ in range(-(-len(rows) // MAX_ROWS_PER_COLUMN) or 1)]
        for table in tables:
            table.setSpacing(8)
        for index, (name, entry) in enumerate(self.entries.items()):
            tables[index * len(tables) // len(rows)].addRow(create_label(rows[name][0], "dim"), entry.widget)
        self.problem = create_label(role="bad", wrap=True)
        self.confirm = create_button(verb, self._confirm, "primary")
        self.confirm.setDefault(True)
        buttons = create_row(None, create_button("Cancel", self.reject), self.confirm)
        self.setLayout(
            create_column(create_row(*tables, spacing=24), self.problem, buttons, margin=16, spacing=8)
        )
        self.setMinimumWidth(460 * len(tables))
        self.open()

    def _confirm(self) -> None:
        changes = {}
        try:
            for name, entry in self.entries.items():
                try:
                    changes[name] = entry.value()
                except ValidationError as error:
                    raise PlenorigError(f"{self._rows[name][0]}: {error.errors()[0]['msg']}") from error
            self._accepted(replace(self._value, **changes))
        except PlenorigError as error:
            self.problem.setText(str(error))
        else:
            self.accept()
