"""What version 0.1.0 documented or stored must keep working.

The fixtures were written by that version. In the weights, values were replaced by constants so that they
compress. Takes, rigs, settings, light fields, sequences and projects have fixtures beside their own tests.
"""

import json
import lzma
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

import recon
from app.workflows.source import Source, open_source
from app.workflows.train import train
from recon.files import Hints
from recon.training.config import TrainingPlan
from recon.weights import load_weights
from tests.compatibility.cli_snapshot import describe_cli
from tests.recon.scenes import card_before_wall

FIXTURES = Path(__file__).parent / "fixtures"
TRAINING_SETTINGS = {
    "efs": {"scenes": "1", "crops": "2"},
    "dictionary": {"scenes": "1", "crops": "4"},
    "efs-classic": {"scenes": "2"},
}
PUBLIC_KEYWORDS = {
    "app.workflows.calibrate:calibrate_array": "progress",
    "app.workflows.calibrate:observe_files": "progress",
    "app.workflows.capture:record": "sets progress",
    "app.workflows.export:ExportSettings": "title",
    "app.workflows.export:export": "progress",
    "app.workflows.reconstruct:Recipe": "method",
    "app.workflows.rectify:field_from_take": "frame rig grid",
    "app.workflows.sequence:reconstruct_sequence": "cluster progress",
    "app.workflows.source:Source": "path grid rig",
    "calibration:Rectifier.rectify": "",
    "calibration:check_drift": "",
    "calibration:load": "",
    "calibration:match_overlap": "",
    "calibration:save": "",
    "calibration:solve": "",
    "common.board:BoardSpec": "",
    "common.errors:CancelledError": "",
    "common.errors:PlenorigError": "",
    "drivers:VirtualArray": "size",
    "drivers:develop_set": "",
    "drivers:open_array": "",
    "drivers:open_take": "",
    "recon.coding:omp": "",
    "recon.files:Hints": "views",
    "recon.files:read": "",
    "recon.pictures:all_in_focus": "",
    "recon.pictures:focal_slice": "",
    "recon.pictures:view_at": "",
    "recon:LightField": "views positions grid handedness synthesised",
    "recon:epi": "y",
    "recon:focal_stack": "aperture tilt device shape viewpoint median linear",
    "recon:load": "hints",
    "recon:prepare": "",
    "recon:reconstruct": "grid method progress",
    "recon:refocus": "disparity aperture tilt device shape viewpoint median linear",
    "recon:save": "",
}


def extract_fixture(name, output_directory):
    path = output_directory / name
    path.write_bytes(lzma.decompress((FIXTURES / f"{name}.xz").read_bytes()))
    return path


def test_every_command_and_flag_is_unchanged_and_no_new_one_is_required():
    released, current = json.loads((FIXTURES / "cli-0.1.0.json").read_text()), describe_cli()
    for name, expected in released.items():
        assert name in current
        if expected and expected["is_required"]:  # A required parameter may become optional.
            expected |= {"is_required": current[name]["is_required"]}
        assert current[name] == expected, name
    for name in current.keys() - released.keys():
        command = name.split(" -")[0].split(" argument")[0]
        assert command not in released or not current[name]["is_required"], name


@pytest.mark.parametrize(("name", "keywords"), PUBLIC_KEYWORDS.items())
def test_documented_names_accept_their_documented_keywords(name, keywords):
    function = resolve_name(name)
    assert callable(function)
    for keyword in keywords.split():
        assert signature(function).bind_partial(**{keyword: None}).arguments


@pytest.mark.parametrize("method", TRAINING_SETTINGS)
def test_weights_load_and_replace_the_shipped_ones(method, tmp_path):
    sparse = card_before_wall([(0, 0), (2, 0), (4, 0)], -1, 1, size=(32, 48))
    options = recon.Options(extract_fixture(f"{method}.safetensors", tmp_path))
    actual = recon.reconstruct(sparse, (1, 5), method, options=options)
    assert np.array_equal(actual.views[::2], sparse.views)
    assert not np.array_equal(actual.views, recon.reconstruct(sparse, (1, 5), method).views)


@pytest.mark.parametrize("method", TRAINING_SETTINGS)
def test_training_resumes_from_a_checkpoint(method, tmp_path):
    checkpoint = extract_fixture(f"{method}.checkpoint.safetensors", tmp_path)
    plan = TrainingPlan(
        tmp_path / f"{method}.safetensors", steps=2, resume=True, settings=TRAINING_SETTINGS[method]
    )
    train(method, plan)
    tensors, metadata = load_weights(checkpoint, f"{method} checkpoint")
    assert [step for step, _ in metadata["curve"]] == [1, 2]
    assert {int(value) for key, value in tensors.items() if key.endswith("/step")} == {2}


def test_the_output_of_rectify_opens_with_its_optics():
    field = open_source(Source(FIXTURES / "rectified", hints=Hints(frame=1))).field
    assert field.views[:, 8, 8, 0].tolist() == [150, 160]
    assert field.optics.convergence_mm == 800 and field.optics.focal_px == pytest.approx(40, rel=0.01)
    assert np.ptp(field.positions[:, 0]) * field.optics.mm_per_step == pytest.approx(20)
