"""Small controls and layout helpers, so that every panel looks and behaves alike."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from PyQt6.QtCore import QEvent, QObject, QSignalBlocker, Qt, pyqtSignal
from PyQt6.QtWidgets import (
    QBoxLayout,
    QButtonGroup,
    QCheckBox,
    QComboBox,
    QHBoxLayout,
    QLabel,
    QLayout,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSlider,
    QVBoxLayout,
    QWidget,
)

Part = QWidget | QLayout | None
"""Something to lay out; None is stretchable space."""

LABEL_WIDTH = 62


def set_role(widget: QWidget, role: str) -> None:
    """Choose one of the theme's looks for a widget."""
    if widget.property("role") != role:
        widget.setProperty("role", role)
        if style := widget.style():
            style.polish(widget)


def create_label(text: str = "", role: str = "", *, wrap: bool = False) -> QLabel:
    """A label that shows its text as it is, even if a file's name looks like markup."""
    widget = QLabel(text)
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setProperty("role", role)
    widget.setWordWrap(wrap)
    return widget


def create_button(text: str, pressed: Callable[[], object], role: str = "", tip: str = "") -> QPushButton:
    widget = QPushButton(text)
    widget.setProperty("role", role)
    widget.setToolTip(tip)
    widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    widget.clicked.connect(lambda: pressed())
    return widget


def create_toggle(text: str, toggled: Callable[[bool], object], tip: str = "", role: str = "") -> QPushButton:
    """A button that stays down. `toggled` hears the user, but not `setChecked`."""
    widget = create_button(text, lambda: toggled(widget.isChecked()), role, tip)
    widget.setCheckable(True)
    return widget


def create_checkbox(
    text: str, toggled: Callable[[bool], object], tip: str = "", *, on: bool = False
) -> QCheckBox:
    widget = QCheckBox(text)
    widget.setChecked(on)
    widget.setToolTip(tip)
    widget.clicked.connect(toggled)
    return widget


def _populate_layout[Box: QBoxLayout](
    box: Box, parts: Iterable[Part], margin: int, spacing: int, grow: Part
) -> Box:
    box.setContentsMargins(margin, margin, margin, margin)
    box.setSpacing(spacing)
    for part in parts:
        if part is None:
            box.addStretch(1)
        elif isinstance(part, QLayout):
            box.addLayout(part, int(part is grow))
        else:
            box.addWidget(part, int(part is grow))
    return box


def create_row(*parts: Part, margin: int = 0, spacing: int = 6, grow: Part = None) -> QHBoxLayout:
    return _populate_layout(QHBoxLayout(), parts, margin, spacing, grow)


def create_column(*parts: Part, margin: int = 0, spacing: int = 6, grow: Part = None) -> QVBoxLayout:
    return _populate_layout(QVBoxLayout(), parts, margin, spacing, grow)


def create_container_widget(layout: QLayout, role: str = "") -> QWidget:
    widget = QWidget()
    widget.setProperty("role", role)
    widget.setLayout(layout)
    return widget


def create_labelled_row(name: str, *parts: Part) -> QHBoxLayout:
    """Controls after a name, in line with the rows above and below."""
    title = create_label(name, "dim")
    title.setFixedWidth(LABEL_WIDTH)
    return create_row(title, *parts, grow=parts[0])


def create_section(title: str, *parts: Part) -> QWidget:
    return create_container_widget(create_column(create_label(title.upper(), "heading"), *parts))


def create_sidebar(*sections: Part, width: int = 292) -> QScrollArea:
    """A column of sections that scrolls only if the window is too low for it."""
    area = QScrollArea()
    area.setWidget(create_container_widget(create_column(*sections, None, margin=12, spacing=14)))
    area.setWidgetResizable(True)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setFixedWidth(width)
    return area


class Choice(QComboBox):
    """A drop-down list of values. `chosen` hears the user, but not `offer` or `select`."""

    def __init__(self, options: Mapping[Any, str], chosen: Callable[[Any], object] | None = None) -> None:
        super().__init__()
        self._options: dict[Any, str] = {}
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(4)
        self.offer(options)
        if chosen:
            self.activated.connect(lambda: chosen(self.value()))

    def offer(self, options: Mapping[Any, str]) -> None:
        if options != self._options:
            previous = self.value()
            self._options = dict(options)
            self.clear()
            self.addItems(options.values())
            self.select(previous)

    def value(self) -> Any:
        return list(self._options)[self.currentIndex()] if self._options else None

    def select(self, value: Any) -> None:
        if value in self._options:
            self.setCurrentIndex(list(self._options).index(value))


class Segments(QWidget):
    """A row of buttons of which one is down. `options` gives each value's text and tool tip."""

    def __init__(
        self, options: Mapping[Any, tuple[str, str]], chosen: Callable[[Any], object], padding: int = 10
    ) -> None:
        super().__init__()
        self.buttons: dict[Any, QPushButton] = {}
        group = QButtonGroup(self)
        for value, (text, tip) in options.items():
            self.buttons[value] = create_toggle(text, lambda _, value=value: chosen(value), tip)  # type: ignore[misc]
            self.buttons[value].setStyleSheet(f"QPushButton {{ padding: 4px {padding}px }}")
            group.addButton(self.buttons[value])
        self.setLayout(create_row(*self.buttons.values(), spacing=3))
        self.select(next(iter(options)))

    def select(self, value: Any) -> None:
        self.buttons[value].setChecked(True)


class Slider(QWidget):
    """A named slider over real numbers, with its value in words. A double click returns it to `home`."""

    moved = pyqtSignal(float)
    held = pyqtSignal(bool)

    def __init__(self, name: str, describe: Callable[[float], str], home: float | None = None) -> None:
        super().__init__()
        self._describe, self._home, self._span = describe, home, (0.0, 1.0)
        self.track = QSlider(Qt.Orientation.Horizontal)
        self.track.setAccessibleName(name)
        self.set_steps(1000)
        self.track.valueChanged.connect(self._slid)
        self.track.sliderPressed.connect(lambda: self.held.emit(True))
        self.track.sliderReleased.connect(lambda: self.held.emit(False))
        self.track.installEventFilter(self)
        self.reading = create_label()
        self.reading.setFixedWidth(60)
        self.reading.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.setLayout(create_labelled_row(name, self.track, self.reading))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)

    def set_steps(self, steps: int) -> None:
        with QSignalBlocker(self.track):
            self.track.setRange(0, steps)
        self.track.setSingleStep(max(1, steps // 100))
        self.track.setPageStep(max(1, steps // 10))

    def display(self, value: float, span: tuple[float, float] | None = None) -> None:
        """Show a value without announcing it."""
        low, high = self._span = span or self._span
        with QSignalBlocker(self.track):
            self.track.setValue(round((value - low) / ((high - low) or 1) * self.track.maximum()))
        self.reading.setText(self._describe(value))

    def _slid(self, position: int) -> None:
        low, high = self._span
        value = low + (high - low) * position / self.track.maximum()
        self.reading.setText(self._describe(value))
        self.moved.emit(value)

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event and event.type() == QEvent.Type.MouseButtonDblClick and self._home is not None:
            self.moved.emit(self._home)
            return True
        return False


class EmptyState(QWidget):
    """What a place is for and what to do next, while it has nothing to show."""

    def __init__(self, title: str, advice: str, *actions: QPushButton) -> None:
        super().__init__()
        self.title, self.advice = create_label(title, "title"), create_label(advice, "dim", wrap=True)
        for text in (self.title, self.advice):
            text.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        self.setProperty("role", "backdrop")
        self.setLayout(
            create_column(
                None, self.title, self.advice, create_row(None, *actions, None), None, margin=24, spacing=12
            )
        )

    def say(self, title: str, advice: str) -> None:
        self.title.setText(title)
        self.advice.setText(advice)
