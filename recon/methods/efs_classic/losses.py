"""The paper's losses for the spectrum (Eq. 15-16) and for the EPI (Eq. 20)."""

import pickle
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from common.colour import LUMA_WEIGHTS
from common.errors import PlenorigError
from recon.spectrum import mirrored

SYMMETRY_WEIGHT = 1.5
SSIM_WEIGHT = 3.0
PERCEPTUAL_WEIGHT = 5.0


def compute_spectrum_loss(efs: Tensor, truth: Tensor) -> Tensor:
    """Eq. 15-16, with the 2-norm taken as a root mean square so that both terms are per frequency."""
    error, asymmetry = (torch.view_as_real(efs - other).square() for other in (truth, mirrored(efs)))
    symmetry_loss = (asymmetry[..., 0] + asymmetry[..., 1] + 1e-10).sqrt().mean()
    return (2 * error.mean()).sqrt() + SYMMETRY_WEIGHT * symmetry_loss


def compute_epi_loss(epis: Tensor, truth: Tensor, perceptual: "Perceptual | None" = None) -> Tensor:
    """Eq. 20 for (batch, 3, views, width), RGB from 0 to 1."""
    loss = F.l1_loss(epis, truth) + SSIM_WEIGHT * (1 - _compute_ssim(epis, truth))
    return loss + PERCEPTUAL_WEIGHT * perceptual.distance(epis, truth) if perceptual else loss


def _compute_ssim(epis: Tensor, truth: Tensor) -> Tensor:
    """Mean structural similarity of the luma, under Gaussian windows (σ = 1.5) at every second pixel."""

    def windows(length: int) -> Tensor:
        pixels = torch.arange(length, device=epis.device)
        distances = pixels[::2, None] - pixels
        return F.normalize(torch.exp(-(distances**2) / 4.5) * (distances.abs() <= 5), p=1, dim=1)

    a, b = (torch.einsum("c,bcvw->bvw", each.new_tensor(LUMA_WEIGHTS), each) for each in (epis, truth))
    down, across = windows(a.shape[1]), windows(a.shape[2]).T
    mean_a, mean_b, squares, product = (down @ each @ across for each in (a, b, a * a + b * b, a * b))
    mean_squares, mean_product = mean_a**2 + mean_b**2, mean_a * mean_b
    brightness = (2 * mean_product + 0.01**2) / (mean_squares + 0.01**2)
    return (brightness * (2 * (product - mean_product) + 0.03**2) / (squares - mean_squares + 0.03**2)).mean()


class Perceptual(nn.Module):
    """The distance between VGG19's features at relu1_2, relu2_2 and relu3_4 (Johnson et al., 2016).

    `source` is a file or a Hugging Face name, with the layers named as in torchvision and timm.
    """

    def __init__(self, source: str) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        channels = 3
        for widths in ((64, 64), (128, 128), (256, 256, 256, 256)):
            for width in widths:
                layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()]
                channels = width
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
        self.features = nn.Sequential(*layers)
        path = _fetch_vgg_weights(source)
        try:
            stored = (
                load_file(path)
                if path.suffix == ".safetensors"
                else torch.load(path, "cpu", weights_only=True)
            )
            self.load_state_dict({name: stored[name] for name in self.state_dict()})
        except (
            KeyError,
            TypeError,
            EOFError,
            RuntimeError,
            SafetensorError,
            pickle.UnpicklingError,
        ) as error:
            raise PlenorigError(f"{source} does not hold VGG19 weights, named as in torchvision") from error
        self.requires_grad_(False)

    def distance(self, pictures: Tensor, truth: Tensor) -> Tensor:
        mean, spread = pictures.new_tensor([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)])[..., None, None]
        ours, theirs = (pictures - mean) / spread, (truth - mean) / spread
        distances = []
        for layer in self.features:
            if isinstance(layer, nn.MaxPool2d):
                distances.append(F.mse_loss(ours, theirs) / (theirs.square().mean() + 1e-8))
            ours, theirs = layer(ours), layer(theirs)
        return torch.stack(distances).mean()


def _fetch_vgg_weights(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if path.suffix in (".safetensors", ".pth", ".pt", ".bin"):
        raise PlenorigError(f"there is no VGG19 weights file at {source}")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise PlenorigError(f"fetching {source} needs a package: pip install huggingface_hub") from error
    try:
        return Path(hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # Its errors share no base class.
        raise PlenorigError(f"cannot fetch {source} from Hugging Face ({type(error).__name__})") from error
