"""One instant under review: what was captured, each reconstruction of it, and how good they are."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from app.workflows.scoring import Scores
from app.workflows.source import Source
from recon import LightField
from recon.files import LoadResult

CAPTURED, TRUTH = "captured", "truth"
"""The versions that no method made."""


@dataclass(frozen=True, eq=False)
class Scene:
    name: str
    versions: Mapping[str, LightField]
    """By name, oldest first: `CAPTURED`, `TRUTH`, or a method. All count positions on the same grid."""
    source: Source | None = None
    frames: tuple[int, ...] = ()
    """Every instant of the take that this is one of."""
    scores: Mapping[str, Scores] = field(default_factory=dict)
    is_virtual: bool = False
    """Whether the simulator took it, and so can render its true views."""
    default_frame: int = 0
    """The frame that was read if the source selects none."""

    @classmethod
    def of(cls, source: Source, reading: LoadResult) -> "Scene":
        """An earlier reconstruction brings back its captured views too, if they sat on cells."""
        opened = reading.field
        versions = {opened.method or CAPTURED: opened}
        if opened.method and len(opened.captured) > 1:
            versions = {CAPTURED: replace(opened.subset(opened.captured), maps=opened.maps), **versions}
        return cls(source.path.resolve().stem, versions, source, reading.frames)

    @property
    def original(self) -> LightField:
        """What reconstruction starts from."""
        return next(iter(self.versions.values()))

    @property
    def best(self) -> str:
        """The newest reconstruction, or else what was opened."""
        return [name for name in self.versions if name != TRUTH][-1]

    @property
    def frame(self) -> int | None:
        chosen = self.source.hints.frame if self.source else None
        return self.default_frame if chosen is None and self.frames else chosen

    def title(self, version: str) -> str:
        field = self.versions[version]
        views = "{}×{}".format(*field.grid) if field.grid and field.is_dense else f"{len(field)} views"
        return f"{version}, {views}"

    def with_version(self, name: str, field: LightField) -> "Scene":
        """Add or replace a version. What it found out holds for the others too; the truth tells nothing."""
        versions = {
            key: own if name == TRUTH else _merge_missing_metadata(own, field)
            for key, own in self.versions.items()
        }
        if name not in (CAPTURED, TRUTH):
            versions.pop(name, None)
        versions[name] = _merge_missing_metadata(field, self.original)
        scores = {} if name == TRUTH else {key: each for key, each in self.scores.items() if key != name}
        return replace(self, versions=versions, scores=scores)

    def with_scores(self, version: str, scores: Scores) -> "Scene":
        return replace(self, scores={**self.scores, version: scores})


def _merge_missing_metadata(field: LightField, other: LightField) -> LightField:
    """`field`, with whatever it lacks taken from `other`. It stays the same object if it gains nothing."""
    names = "handedness", "disparity_range", "optics", "maps"
    gained = {name: getattr(other, name) for name in names if getattr(field, name) is None}
    return replace(field, **gained) if any(gained.values()) else field
