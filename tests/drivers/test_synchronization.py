from collections import Counter, deque

import numpy as np
import pytest

from drivers import CameraSettings, Faults, Frame
from drivers.synchronization import CameraClock, FrameMatcher, compute_id_step
from drivers.virtual.array import CameraElectronics

NAMES = "abcde"
PERIOD_NS = 16_666_667


def create_matcher(sync="wired", names=NAMES):
    matcher = FrameMatcher(names)
    matcher.update_settings(sync, 1e9 / PERIOD_NS, dict.fromkeys(names, CameraSettings()))
    return matcher


def create_frame(time_ns, frame_id):
    return Frame(None, "Mono8", frame_id, time_ns, time_ns)


def drain_sets(matcher):
    return list(iter(lambda: matcher.pop_set(flush=True), None))


@pytest.mark.parametrize(
    ("previous", "current", "step"),
    [(7, 8, 1), (7, 11, 4), (65535, 1, 1), (65533, 2, 4), (65535, 65536, 1), (2**32 - 1, 1, 2), (900, 1, 1)],
)
def test_ids_unwrap(previous, current, step):
    assert compute_id_step(previous, current) == step


def test_100000_sets_with_random_faults_never_mix_instants_and_every_loss_is_reported():
    """`pixels` holds each frame's true trigger index. Cameras deliver late and in bursts."""
    count, rng = 100_000, np.random.default_rng(5)
    faults = Faults(drift_ppm=100, first_id=65000, latch_noise_us=50)
    outcomes = rng.choice(["ok", "missed", "dropped", "corrupt"], (count, 5), p=[0.91, 0.03, 0.03, 0.03])
    for start in rng.integers(10, count - 100, 60):  # Bursts, in one camera or in all.
        outcomes[start : start + rng.integers(2, 70), rng.integers(5) if start % 2 else slice(None)] = (
            rng.choice(["missed", "dropped", "corrupt"])
        )
    for start in range(5000, count - 1000, 9000):
        camera_index = rng.integers(5)
        outcomes[start : start + 300, camera_index] = "absent"
        outcomes[start - 1, camera_index] = outcomes[start + 300, camera_index] = (
            "ok"  # So that every other loss has a known cause.
        )
    outcomes[0] = outcomes[-1] = "ok"
    delivers = (rng.random((count, 5)) < 0.3).tolist()

    matcher, sets = create_matcher(), []
    cameras = {name: CameraElectronics(faults, rng) for name in NAMES}
    in_flight = {name: deque() for name in NAMES}
    for instant, row in enumerate(outcomes.tolist()):
        true_ns = instant * PERIOD_NS
        for name, outcome, delivering in zip(NAMES, row, delivers[instant], strict=True):
            if outcome != "absent" and name not in cameras:
                cameras[name] = CameraElectronics(faults, rng)
                matcher.mark_restarted(name)
            if outcome not in ("absent", "missed"):
                camera = cameras[name]
                frame_id, timestamp_ns = camera.increment_frame_id(), camera.read_timestamp_ns(true_ns)
                frame = Frame(
                    instant, "Mono8", frame_id, timestamp_ns, camera.clock.convert_to_array_ns(timestamp_ns)
                )
                if outcome != "dropped":
                    in_flight[name].append(frame if outcome == "ok" else None)
            if delivering or outcome == "absent" or instant == count - 1:
                while in_flight[name]:
                    frame = in_flight[name].popleft()
                    matcher.push_frame(name, frame) if frame else matcher.push_incomplete(name, true_ns)
                matcher.set_watermark(name, true_ns + PERIOD_NS // 2)
            if outcome == "absent" and cameras.pop(name, None):
                matcher.mark_unplugged(name)
        while frames := matcher.pop_set():
            assert {frame.pixels for frame in frames.frames.values()} == {frames.index}
            sets.append((frames.index, frames.missing))

    absent = outcomes != "ok"
    expected = [
        (index, tuple(np.array(list(NAMES))[row])) for index, row in enumerate(absent) if not row.all()
    ]
    assert sets == expected
    for camera_index, health in enumerate(matcher.get_health().values()):
        expected_counts = Counter(outcomes[:, camera_index].tolist())
        assert (health.received, health.missing) == (expected_counts["ok"], count - expected_counts["ok"])
        assert (health.dropped, health.incomplete) == (expected_counts["dropped"], expected_counts["corrupt"])
        assert health.missed_triggers == expected_counts["missed"]
        assert health.worst_skew_us < 1000  # Latch noise of 50 µs, extrapolated along a fitted drift.


def test_a_set_waits_for_a_camera_that_may_still_deliver():
    matcher = create_matcher(names="ab")
    matcher.push_frame("a", create_frame(0, 1))
    assert matcher.pop_set() is None
    matcher.set_watermark("b", PERIOD_NS)
    assert matcher.pop_set().missing == ("b",)


def test_a_frame_that_comes_after_its_set_is_counted_and_joins_no_other():
    matcher = create_matcher(names="ab")
    for name, instant in (("a", 0), ("b", 0), ("a", 1)):
        matcher.push_frame(name, create_frame(instant * PERIOD_NS, instant))
    drain_sets(matcher)
    for name, instant in (("b", 1), ("a", 2), ("b", 2)):
        matcher.push_frame(name, create_frame(instant * PERIOD_NS, instant))
    (last,) = drain_sets(matcher)
    assert (last.index, last.skew_us, matcher.get_health()["b"].dropped) == (2, 0, 1)


def test_an_external_generator_may_be_irregular_and_faster_than_stated():
    matcher = create_matcher("external", "ab")
    times_ns = [0, 5_000_000, 10_000_000, 9_000_000_000]
    for frame_id, time_ns in enumerate(times_ns):
        matcher.push_frame("a", create_frame(time_ns, frame_id))
    for frame_id, time_ns in enumerate(times_ns[:1] + times_ns[2:]):
        matcher.push_frame("b", create_frame(time_ns, frame_id))
    sets = [(frame_set.index, frame_set.missing) for frame_set in drain_sets(matcher)]
    assert sets == [(0, ()), (1, ("b",)), (2, ()), (3, ())]
    assert matcher.get_health()["b"].missed_triggers == 1


def test_a_free_running_camera_does_not_match_wired_sets():
    matcher = create_matcher(names="ab")
    for instant in range(5):
        matcher.push_frame("a", create_frame(instant * PERIOD_NS, instant))
        matcher.push_frame("b", create_frame(instant * PERIOD_NS + 5_000_000, instant))
    assert not any(frames.complete for frames in drain_sets(matcher))


def test_a_clock_follows_drift_and_a_step():
    clock = CameraClock()
    for second in range(5):
        clock.add_latch_sample(10**18 + round(second * 1.0001e9), second * 10**9)
    array_ns = clock.convert_to_array_ns(10**18 + round(9 * 1.0001e9))
    assert array_ns == pytest.approx(9e9, abs=10)  # Rounding error only.
    clock.add_latch_sample(0, 6 * 10**9)
    assert clock.convert_to_array_ns(1000) == 6 * 10**9 + 1000


def test_a_clock_without_a_latch_ignores_late_arrivals():
    clock = CameraClock()
    for number, delay_ns in enumerate([40_000_000, 1_000_000, 30_000_000]):
        clock.add_arrival_sample(number * PERIOD_NS, number * PERIOD_NS + delay_ns)
    # The minimum delay, plus the maximum drift in one period (8 µs).
    assert clock.convert_to_array_ns(0) == pytest.approx(1_000_000, abs=10_000)
