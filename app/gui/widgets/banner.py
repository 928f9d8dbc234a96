"""The banner for what must be read."""

from collections.abc import Callable

from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QFrame

from app.gui.widgets.controls import create_button, create_label, create_row, set_role

Remedy = tuple[str, Callable[[], object]]
"""A button's text, and what it does."""


class Banner(QFrame):
    """It blocks nothing, and stays until it is dismissed or replaced."""

    def __init__(self) -> None:
        super().__init__()
        self.text = create_label(wrap=True)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._remedy: Callable[[], object] | None = None
        self.remedy = create_button("", lambda: self._remedy and self._remedy())
        self.dismiss = create_button("Dismiss", self.hide, "quiet")
        self.setLayout(create_row(self.text, self.remedy, self.dismiss, margin=8, grow=self.text))
        self.hide()

    def say(self, text: str, role: str, remedy: Remedy | None) -> None:
        title, self._remedy = remedy or ("", None)
        self.text.setText("\n".join(line[:1].upper() + line[1:] for line in text.splitlines()))
        self.remedy.setText(title)
        self.remedy.setVisible(bool(remedy))
        set_role(self, role)
        self.show()
