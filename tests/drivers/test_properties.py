"""Seeded property tests of frame matching, and of the readers of settings and takes."""

import json
import shutil
from collections import Counter, deque
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import drivers
from drivers import CameraSettings, Faults, Frame
from drivers.synchronization import GIGE_MAX_FRAME_ID, FrameMatcher, compute_id_step
from drivers.virtual.array import CameraElectronics
from tests.common.damage import damaged, seeded, works_or_says_why

FIXTURES = Path(__file__).parent / "fixtures"
SETTINGS = json.loads((FIXTURES / "settings-1.json").read_text(encoding="utf-8"))
TAKE = {
    "header": json.loads((FIXTURES / "take-1/take.json").read_text()),
    "index": list(map(json.loads, (FIXTURES / "take-1/index.jsonl").read_text().splitlines())),
}


@pytest.fixture(scope="module")
def take_directory(tmp_path_factory):
    return Path(shutil.copytree(FIXTURES / "take-1", tmp_path_factory.mktemp("damaged") / "take"))


@st.composite
def generate_outcomes(draw):
    """Draw a (triggers, cameras) array of frame outcomes. The first and last sets are complete."""
    cameras, outcome = draw(st.integers(1, 5)), st.sampled_from(["ok"] * 3 + ["missed", "dropped", "corrupt"])
    rows = draw(st.lists(st.lists(outcome, min_size=cameras, max_size=cameras), max_size=40))
    return np.array([["ok"] * cameras, *rows, ["ok"] * cameras])


@seeded
@given(
    outcomes=generate_outcomes(),
    faults=st.builds(
        Faults,
        drift_ppm=st.floats(0, 200),
        first_id=st.integers(1, 9) | st.integers(GIGE_MAX_FRAME_ID - 40, GIGE_MAX_FRAME_ID),
        latch_noise_us=st.floats(0, 50),
    ),
    rate_hz=st.sampled_from([0.1, 2.0, 30.0, 200.0]),
    sync=st.sampled_from(drivers.SYNC_MODES),
    seed=st.integers(0, 2**32),
)
def test_sets_contain_one_trigger_for_any_losses_and_delivery_order(outcomes, faults, rate_hz, sync, seed):
    """`pixels` holds each frame's true trigger index. Any camera may be far ahead of the others."""
    rng, period_ns = np.random.default_rng(seed), round(1e9 / rate_hz)
    names = list("abcde"[: outcomes.shape[1]])
    matcher, sets = FrameMatcher(names), []
    matcher.update_settings(sync, rate_hz, dict.fromkeys(names, CameraSettings()))
    cameras = {
        name: (CameraElectronics(faults, rng), deque(enumerate(outcomes[:, n])))
        for n, name in enumerate(names)
    }
    for name in rng.permutation(names * len(outcomes)):
        camera, remaining = cameras[name]
        instant, outcome = remaining.popleft()
        if outcome != "missed":
            frame_id = camera.increment_frame_id()
            timestamp_ns = camera.read_timestamp_ns(instant * period_ns)
        if outcome == "ok":
            time_ns = camera.clock.convert_to_array_ns(timestamp_ns)
            matcher.push_frame(name, Frame(instant, "Mono8", frame_id, timestamp_ns, time_ns))
        elif outcome == "corrupt":
            matcher.push_incomplete(name, instant * period_ns)
        matcher.set_watermark(name, round((instant + 0.6) * period_ns))
        sets += iter(matcher.pop_set, None)

    expected = [
        {name: instant for name, outcome in zip(names, row, strict=True) if outcome == "ok"}
        for instant, row in enumerate(outcomes)
        if "ok" in row
    ]
    assert [{name: frame.pixels for name, frame in item.frames.items()} for item in sets] == expected
    if sync != "external":  # A generator's pulse that every camera missed leaves no trace.
        assert [item.index for item in sets] == [max(item.values()) for item in expected]
        for health, expected_counts in zip(
            matcher.get_health().values(), map(Counter, outcomes.T), strict=True
        ):
            counted = health.received, health.missed_triggers, health.dropped, health.incomplete
            assert counted == tuple(expected_counts[key] for key in ("ok", "missed", "dropped", "corrupt"))


@seeded
@given(st.integers(0, 40_000), st.integers(1, 30_000))
def test_a_step_is_counted_through_the_wrap_of_either_counter(before_wrap, step):
    previous = GIGE_MAX_FRAME_ID - before_wrap
    assert compute_id_step(previous, (previous + step - 1) % GIGE_MAX_FRAME_ID + 1) == step
    previous = 2**32 - 1 - before_wrap
    assert compute_id_step(previous, (previous + step) % 2**32) == step


@seeded
@given(damaged(SETTINGS))
def test_corrupt_settings_load_or_raise_a_user_error(take_directory, document):
    (take_directory / "settings.json").write_text(json.dumps(document))
    with works_or_says_why():
        settings = drivers.load_settings(take_directory / "settings.json")
        drivers.save_settings(settings, take_directory / "again.json", overwrite=True)
        assert drivers.load_settings(take_directory / "again.json") == settings
        shared = drivers.ArraySettings(settings.rate_hz, settings.sync, camera=settings.of("левая"))
        with drivers.VirtualArray([(0, 0)], size=(80, 40), settings=shared) as array:
            array.show_flat()
            assert drivers.develop_set(array.still())["cam0"].size


@seeded
@given(damaged(TAKE).filter(lambda take: "header" in take and isinstance(take.get("index"), list)))
def test_a_corrupt_take_opens_or_raises_a_user_error(take_directory, document):
    (take_directory / "take.json").write_text(json.dumps(document["header"]))
    (take_directory / "index.jsonl").write_text(
        "".join(f"{json.dumps(line)}\n" for line in document["index"])
    )
    with works_or_says_why():
        take = drivers.open_take(take_directory)
        assert take.lost_sets >= 0 and np.isfinite([take.duration_s, take.skew_us]).all()
        assert all(isinstance(line, str) for line in take.losses() + take.damage())
        with drivers.ReplayArray(take) as replay, replay.streaming():
            images = [drivers.develop_set(frames) for frames in iter(replay.read, None)]
        assert len(images) == len(take)
        assert {image.shape[:2] for set_images in images for image in set_images.values()} == {(12, 16)}
