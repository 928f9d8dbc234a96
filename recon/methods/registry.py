"""The reconstruction methods. Help text, validation and dispatch derive from `METHODS`. Imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from common.errors import PlenorigError


@dataclass(frozen=True)
class MethodSpec:
    """Functions are given as "module:name", so that they are imported only when used."""

    description: str
    fusion_factory: str | None = None
    """`(options, device) -> Fusion`, for a method that renders any viewpoint from the shared geometry."""
    grid_synthesizer: str | None = None
    """`(field, positions, device, options, progress) -> (views, disaster map)`, for any other method."""
    trainers: Mapping[str, str] = field(default_factory=dict)
    """`(plan, progress) -> None`, for each quality that has its own weights."""

    @property
    def has_weights_per_quality(self) -> bool:
        """Such a method's `best` weights include the disparity networks."""
        return "best" in self.trainers


METHODS = {
    "efs": MethodSpec(
        "A network fuses views warped to a few depths around the scene's surface",
        fusion_factory="recon.methods.efs.fusion:create_fusion",
        trainers={
            "fast": "recon.methods.efs.training:train",
            "best": "recon.methods.efs.joint_training:train",
        },
    ),
    "dictionary": MethodSpec(
        "Sparse coding of patches aligned by the scene's geometry",
        fusion_factory="recon.methods.dictionary.fusion:DictionaryFusion",
        trainers={"fast": "recon.methods.dictionary.training:train"},
    ),
    "warp": MethodSpec("Geometry alone: the fastest", fusion_factory="recon.methods.warp:create_fusion"),
    "efs-classic": MethodSpec(
        "The Epipolar Focus Spectrum method as published; needs complete rows",
        grid_synthesizer="recon.methods.efs_classic.synthesis:synthesize_views",
        trainers={"fast": "recon.methods.efs_classic.training:train"},
    ),
    "dictionary-classic": MethodSpec(
        "The light-field dictionary method as published",
        grid_synthesizer="recon.methods.dictionary_classic.synthesis:synthesize_views",
        trainers={"fast": "recon.methods.dictionary_classic.training:train"},
    ),
}
DEFAULT_METHOD = "efs"


def get_method(name: str) -> MethodSpec:
    if name not in METHODS:
        raise PlenorigError(f"unknown method {name!r}; choose from {', '.join(METHODS)}")
    return METHODS[name]


def list_trainable_methods(quality: str = "fast") -> list[str]:
    return [name for name, spec in METHODS.items() if quality in spec.trainers]
