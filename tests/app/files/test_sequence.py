import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest

from app.workflows import sequence_frame
from app.workflows.reconstruct import Recipe
from app.workflows.sequence import FRAMES_IN_FLIGHT, reconstruct_sequence
from app.workflows.source import Source
from common.errors import CancelledError, PlenorigError
from recon import Options, load
from recon.files import Hints
from recon.files.sequences import list_finished_frames
from tests.recon.files.scene import scene, write_views

WARP, EVERY = Recipe("warp", "cpu"), range(10**6)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def whole(take, tmp_path_factory):
    """The take, reconstructed on this machine without interruption."""
    out = tmp_path_factory.mktemp("sequence") / "out"
    reconstruct_sequence(Source(take, (3, 3)), EVERY, out, WARP)
    return out


def test_frames_move_but_share_one_geometry(whole, plenorig):
    assert list_finished_frames(whole) == list(range(16))
    first, last = load(whole), load(whole, hints=Hints(frame=15))
    assert np.abs(first.views.astype(int) - last.views).max() > 50
    assert len({(whole / f"{frame:06}/field.json").read_text() for frame in range(16)}) == 1
    assert "16: 0 to 15" in plenorig("info", whole)


def test_an_interrupted_run_resumes_to_the_same_result(take, whole, tmp_path, plenorig):
    def interrupt(step, fraction):
        if list_finished_frames(tmp_path / "out"):
            raise CancelledError

    with pytest.raises(CancelledError):
        reconstruct_sequence(Source(take, (3, 3)), EVERY, tmp_path / "out", WARP, progress=interrupt)
    early = list_finished_frames(tmp_path / "out")
    assert 0 < len(early) < 16
    assert "unfinished" in plenorig("info", tmp_path / "out")
    (tmp_path / "out/.frame-15-dead").mkdir()
    (tmp_path / "out/.frame-15-dead/view_00_00.png").touch()
    moved = shutil.copytree(take, tmp_path / "moved")
    printed = plenorig(
        "reconstruct", moved, "--grid", "3x3", "--frames", ":", "--out", tmp_path / "out", "--method", "warp"
    )
    assert f"{len(early)} were already there" in printed
    assert contents(tmp_path / "out") == contents(whole)


def test_another_job_does_not_resume_it(take, whole):
    before = contents(whole)
    for source, recipe in [(Source(take, (5, 5)), WARP), (Source(take, (3, 3)), Recipe("efs"))]:
        with pytest.raises(PlenorigError, match="other options"):
            reconstruct_sequence(source, EVERY, whole, recipe)
    assert contents(whole) == before


def test_a_bad_setting_leaves_no_output_and_replaces_none(take, whole, tmp_path, plenorig):
    flags = "--frames", ":", "--method", "warp", "--set", "a=1"
    assert "no setting" in plenorig("reconstruct", take, "--out", tmp_path / "out", *flags, fails=True)
    assert not list(tmp_path.iterdir())
    plenorig("reconstruct", take, "--out", whole, "--overwrite", *flags, fails=True)
    assert len(list_finished_frames(whole)) == 16


def test_incomplete_sets_use_the_other_cameras_and_few_frames_are_held(take, tmp_path, monkeypatch):
    index = shutil.copytree(take, tmp_path / "take") / "index.jsonl"
    records = [json.loads(line) for line in index.read_text().splitlines()]
    del records[3]["frames"]["cam2"]
    records[4]["frames"] = {"cam0": records[4]["frames"]["cam0"]}
    index.write_text("".join(json.dumps(record) + "\n" for record in records))
    ahead, impose = [], sequence_frame.SequenceGeometry.imposed_on

    def watched(self, field, frame):
        ahead.append(len(ahead) + 1 - len(list_finished_frames(tmp_path / "out")))
        return impose(self, field, frame)

    monkeypatch.setattr(sequence_frame.SequenceGeometry, "imposed_on", watched)
    result = reconstruct_sequence(Source(index.parent, (3, 3)), range(2, 10), tmp_path / "out", WARP)
    assert list_finished_frames(tmp_path / "out") == [2, 3, 5, 6, 7, 8, 9]
    assert "skipped 1 frame" in result.notes[-1]
    assert "1 frame(s) lack a camera" in result.notes[-2]
    assert 6 in load(tmp_path / "out/000003").synthesised
    assert max(ahead) <= FRAMES_IN_FLIGHT


def test_published_video_sets_are_sequences_too(tmp_path):
    for frame in (7, 8):
        write_views(tmp_path / "in", scene((1, 4), shift=frame), f"Painter_pr_{frame:05}_{{index:02}}.png")
    reconstruct_sequence(Source(tmp_path / "in", upsample=2), EVERY, tmp_path / "out", WARP)
    np.testing.assert_array_equal(load(tmp_path / "out/000008").views[::2], scene((1, 4), shift=8).views)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.01)


def test_a_cluster_that_loses_a_worker_gives_the_same_frames(take, whole, tmp_path):
    pytest.importorskip("distributed")
    address, out = tmp_path / "scheduler.json", tmp_path / "out"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as cleanup:

        def start(*words):
            environment = os.environ | {"OMP_NUM_THREADS": "1", "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
            process = cleanup.enter_context(subprocess.Popen([sys.executable, "-m", *words], env=environment))
            cleanup.callback(process.kill)
            return process

        scheduler = start("dask", "scheduler", "--port", "0", "--scheduler-file", address, *loopback)
        worker = "dask", "worker", "--scheduler-file", address, "--nthreads", "1", "--no-nanny", *loopback
        victim, _ = start(*worker), start(*worker)
        wait_until(address.exists, scheduler)
        flags = ["--grid", "3x3", "--frames", ":", "--method", "warp", "--device", "cpu"]
        client = start("main", "reconstruct", take, *flags, "--out", out, "--cluster", address)
        wait_until(lambda: len(list_finished_frames(out)) >= 3, client)
        victim.kill()
        assert client.wait() == 0
    assert contents(out) == contents(whole)


def test_a_resumed_run_keeps_the_quality_of_its_finished_frames(take, tmp_path, best_weights):
    source, output_directory = Source(take, (3, 3)), tmp_path / "out"
    reconstruct_sequence(source, range(1), output_directory, Recipe("warp", "cpu", Options(quality="best")))
    reconstruct_sequence(source, range(2), output_directory, WARP)
    assert load(output_directory, hints=Hints(frame=1)).quality == "best"
    with pytest.raises(PlenorigError, match="frames have best quality, but this run has fast"):
        reconstruct_sequence(
            source, range(3), output_directory, Recipe("warp", "cpu", Options(quality="fast"))
        )
