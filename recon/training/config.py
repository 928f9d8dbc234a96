"""What `plenorig train` was asked to do."""

from dataclasses import dataclass, field
from pathlib import Path

from recon.field import Grid, LightField


@dataclass(frozen=True)
class TrainingPlan:
    out: Path
    """The weights file. The checkpoint, curve and image of atoms go beside it."""
    seed: int = 0
    steps: int | None = None
    """None means the method's own default."""
    device: str = "auto"
    fields: tuple[LightField, ...] = ()
    """The user's dense light fields, surveyed. With none, scenes are generated."""
    grid: Grid = (7, 7)
    """For methods whose weights belong to one grid."""
    resume: bool = False
    settings: dict[str, str] = field(default_factory=dict)
    command: str = ""
    """The command line, recorded in the weights."""
    quality: str = "fast"
    """`efs` has separate weights for each quality."""

    def get_sidecar_path(self, suffix: str) -> Path:
        """A companion of the weights file: `get_sidecar_path("atoms.png")` is `<stem>.atoms.png`."""
        return self.out.with_name(f"{self.out.stem}.{suffix}")
