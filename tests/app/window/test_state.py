"""The project and the models, without a window."""

import json
from itertools import combinations
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from app.models.monitor import arrange_tiles
from app.models.review import Review, compute_focus_range, describe_disparity
from app.models.scene import CAPTURED, Scene
from app.workflows.poses import Poses
from app.workflows.project import Project, ProjectSettings, classify_path
from app.workflows.reconstruct import Recipe
from app.workflows.review import reconstruct_in_stages
from common.errors import PlenorigError
from drivers import LAYOUTS
from recon import LightField, Optics, grid_positions, pipeline
from tests.recon.files import scene as scenes

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_version_1_project_opens_with_its_poses():
    project = Project(FIXTURES)
    assert project.choices.serials == ("20010001", "20010002")
    assert project.rig_path.name == "rig-003.json"
    poses = Poses.resume(project.folder / "boards" / project.choices.poses)
    assert {name: len(views[0].ids) for name, views in poses.observations.views.items()} == {
        "cam0": 20,
        "cam1": 20,
    }
    assert poses.observations.readouts["cam1"].size == (160, 120)


def test_a_project_saved_by_a_windows_editor_is_the_same(tmp_path):
    text = (FIXTURES / "project.json").read_text().replace("\n", "\r\n")
    (tmp_path / "project.json").write_bytes(text.encode("utf-8-sig"))
    assert Project(tmp_path).choices == Project(FIXTURES).choices


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "upgrade"),
        ({"serials": 5}, "serials"),
        ({"method": "magic"}, "magic"),
        ({"board": "go"}, "go"),
        ({"array": "nikon"}, "nikon"),
    ],
)
def test_a_damaged_project_is_refused_by_name(tmp_path, change, cause):
    document = json.loads((FIXTURES / "project.json").read_text()) | change
    (tmp_path / "project.json").write_text(json.dumps(document))
    with pytest.raises(PlenorigError, match=f"project.json.*{cause}"):
        Project(tmp_path)


def test_opening_writes_nothing_and_no_name_is_used_twice(tmp_path):
    project = Project(tmp_path / "new")
    assert project.choices == ProjectSettings()
    assert project.free_bytes() > 0
    assert not project.folder.exists()
    for name in ("take-001", "take-007", "take-best", ".partial-1"):
        (project.folder / "takes" / name).mkdir(parents=True)
    assert project.new_path("takes", "take").name == "take-008"
    assert project.new_path("rigs", "rig", ".json").name == "rig-001.json"
    assert classify_path(project.folder) == "project"
    (project.folder / "view_00_00.png").touch()
    assert classify_path(project.folder) == "scene"


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), [(n, 0) for n in range(16)], [(0, 0)], None])
def test_tiles_fit_and_never_overlap(layout):
    places, count = (np.array(layout, float), len(layout)) if layout else (None, 7)
    corners, size = arrange_tiles(places, count, (1000, 600), 4 / 3)
    assert size[0] > 150
    assert (corners >= -1).all()
    assert (corners + size <= (1001, 601)).all()
    assert all((abs(first - second) >= size).any() for first, second in combinations(corners, 2))


def blank(**known):
    return LightField(np.zeros((9, 8, 8, 1), np.uint8), grid_positions((3, 3)), (3, 3), **known)


def test_focus_is_in_metres_and_stops_at_infinity():
    field = blank(optics=Optics(100, 10, 500, (4, 4)), disparity_range=(-1.9, 2))
    assert [describe_disparity(field, each) for each in (compute_focus_range(field)[0], 0)] == ["∞", "0.50 m"]
    assert compute_focus_range(field)[0] == -2
    assert describe_disparity(blank(), 0.5) == "+0.50 px"


@pytest.mark.parametrize(("handedness", "expected"), [((1, 1), (2, 0)), ((-1, -1), (0, 2))])
def test_steps_move_the_camera_the_same_way_in_any_handedness(handedness, expected):
    review = Review()
    review.open(Scene("blank", {CAPTURED: blank(handedness=handedness)}))
    review.step_viewpoint(5, -1)
    assert review.look.viewpoint == expected


def test_both_stages_of_a_reconstruction_share_one_geometry(monkeypatch):
    sparse, recipe = scenes.scene().subset([0, 2, 6, 8]), Recipe("efs", "cpu")
    estimate = Mock(wraps=pipeline.estimate_disparity)
    monkeypatch.setattr(pipeline, "estimate_disparity", estimate)
    preview, final = reconstruct_in_stages(sparse, recipe)
    assert (preview.method, final.method, estimate.call_count) == ("warp", "efs", 1)
    np.testing.assert_array_equal(preview.views, Recipe("warp", "cpu").apply(sparse).views)
