"""Raw recordings of irregular rhythms, against cells that are paced through the whole protocol."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from example_problems import FINE_SOLVER, MS, simulate_raw_recording

import cardiax as cx
from cardiax.posterior.storage.problem_schema import decode_problem, encode_problem
from cardiax.problem.fit_checks import FitStatistics
from cardiax.problem.prediction import predict_samples
from cardiax.problem.recorded_train import RecordedTrain
from cardiax.problem.storable import decode_storable
from cardiax.problem.time_axes import BeatTrain, SteadyBeats
from cardiax.problem.train_checks import check_trains
from cardiax.problem.train_selection import (
    BLOCK_HISTORY_BEATS,
    MAX_SOLVED_BEATS,
    MAX_SOLVED_TIME_MS,
    select_beats,
)
from cardiax.recordings.beats import find_beats

PULSE = cx.Pulse(0.45)
TRUTH = dict(MS.params) | {"gain": 110.0, "offset": -82.0, "pulse_scale": 1.5, "smoothing": 0.0}
UNRECORDED_STIMULI = 6
INTERVALS = {
    "s1s2": [500] * 11 + [330] + [500] * 3 + [200] + [500] * 2,
    "block": [170] * 21,
    "random": np.random.default_rng(1).uniform(200, 500, 24),
    "dynamic": np.repeat([500, 400, 340, 310, 290, 240], 20),
    "pause": [400] * 14 + [800] + [400] * 4,
}


@cache
def simulate_cell(name, skipped_count=UNRECORDED_STIMULI):
    """Return the times, the voltage in mV and the stimuli, after `skipped_count` stimuli."""
    stimuli = 50 + np.append(0, np.cumsum(INTERVALS[name]))
    times = np.arange(stimuli[skipped_count] - 40, stimuli[-1] + 400, 0.5)
    with jax.enable_x64(True):
        trace = cx.simulate(MS, cx.Stimuli(stimuli, PULSE), times=times, solver=FINE_SOLVER)
    return times, -82 + 110 * np.asarray(trace.voltage), stimuli[skipped_count:]


def record(times, voltage, **arguments):
    noise = np.random.default_rng(0).normal(0, 0.5, len(times))
    return cx.Recording.from_arrays(voltage + noise, time=times, unit="mV", **arguments)


def build_problem(name, **arguments):
    times, voltage, stimuli = simulate_cell(name)
    return cx.Problem(MS, record(times, voltage, stimuli=stimuli), **arguments)


def get_failed_onsets(trial):
    responses = trial.design.time_axis.solved
    return np.array(responses.onsets)[np.array(responses.apds, float) == 0]


def measure_error(problem, name):
    """Return the RMS error of the true cell, in known SDs."""
    (trial,) = problem.trials
    times, _, stimuli = simulate_cell(name)
    latencies = times[0] + trial.protocol.onsets[0] - stimuli
    delay = latencies[np.abs(latencies).argmin()]
    draws = {name: np.array([value]) for name, value in (TRUTH | {"delay": delay}).items()}
    errors = predict_samples(problem.experiment, draws)[0] - trial.observed
    return np.sqrt(np.mean((errors / trial.preprocessing_sd) ** 2))


def check_cell(problem, **changes):
    """Return the checks of a posterior that holds only the true cell with `changes`."""
    draws = {name: np.full(1, value) for name, value in (TRUTH | {"delay": 1} | changes).items()}

    def predict(count, trials):
        return [predict_samples(problem.experiment.with_trials(trials), draws)]

    fit = FitStatistics(problem.observed, 1.0, 0.0, predict, None, None, problem.solver)
    return {check.name: check for check in check_trains(MS, problem.trials, fit)}


@pytest.mark.parametrize("name", ["s1s2", "block", "random", "dynamic"])
def test_true_cell_matches_the_samples_from_an_unknown_state(name):
    assert measure_error(build_problem(name), name) < 1.3


def test_pulse_duration_is_fitted_in_a_train_unless_the_current_gives_it():
    assert build_problem("block", priors={"pulse_duration": 2}).fixed["pulse_duration"] == 2
    assert "pulse_duration" in build_problem("block").priors
    times, voltage, stimuli = simulate_cell("block")
    is_pulse = ((times - stimuli[0]) % 170 < 1) & (times < stimuli[-1] + 1)
    recording = record(times, voltage, current=500.0 * is_pulse)
    assert "pulse_duration" not in cx.Problem(MS, recording).priors


def test_recording_after_a_long_rest_is_fitted_from_its_first_beat():
    times, voltage, stimuli = simulate_cell("block", 0)
    resting_times = times[0] + np.arange(-3000, 0, 0.5)
    voltage = np.pad(voltage, (len(resting_times), 0), mode="edge")
    problem = cx.Problem(MS, record(np.append(resting_times, times), voltage, stimuli=stimuli))
    axis = problem.trials[0].design.time_axis
    assert axis.approach == ()
    assert axis.beat_onsets[0] == pytest.approx(3040, abs=2)


def test_leading_regular_beats_set_the_history():
    axis = build_problem("s1s2").trials[0].design.time_axis
    np.testing.assert_allclose([axis.approach[-1], *axis.transition], 500, atol=1)


def test_history_of_steady_block_has_the_blocked_stimuli():
    axis = build_problem("block").trials[0].design.time_axis
    assert len(axis.transition) == 2 * (BLOCK_HISTORY_BEATS + 1)
    np.testing.assert_allclose(axis.transition, 170, rtol=0.1)
    assert axis.approach[-1] == pytest.approx(sum(axis.transition[:2]))


def test_stated_prepacing_replaces_the_history():
    problem = build_problem("s1s2", prepacing=UNRECORDED_STIMULI)
    assert problem.prepacing == UNRECORDED_STIMULI
    axis = problem.trials[0].design.time_axis
    np.testing.assert_allclose(axis.approach + axis.transition, [500] * 7)


@pytest.mark.parametrize("source", ["current", "artifacts", "cycle_length"])
def test_blocked_stimuli_are_found_in_each_source(source):
    times, voltage, stimuli = simulate_cell("block")
    is_pulse = (times - stimuli[0]) % 170 < 1
    is_pulse &= times < stimuli[-1] + 1
    recordings = {
        "current": record(times, voltage, current=500.0 * is_pulse),
        "artifacts": record(times, voltage + 200 * is_pulse),
        "cycle_length": record(times, voltage, cycle_length=170),
    }
    expected = get_failed_onsets(build_problem("block").trials[0])
    failed_onsets = get_failed_onsets(cx.Problem(MS, recordings[source]).trials[0])
    assert len(expected) >= 6
    np.testing.assert_allclose(failed_onsets[:5], expected[:5], atol=1.5)


def test_artifacts_between_samples_give_even_stimuli():
    times, voltage, stimuli = simulate_cell("block")
    artifact_times = stimuli[0] + 170.07 * np.arange(len(stimuli))
    is_artifact = ((times[:, None] - artifact_times - 0.5) ** 2 < 0.25).any(axis=1)
    (trial,) = cx.Problem(MS, record(times, voltage + 200 * is_artifact)).trials
    assert np.ptp(np.diff(trial.protocol.onsets)) < 1e-6


def test_artifact_on_a_repolarization_is_timed_by_its_edge():
    times, voltage, stimuli = simulate_cell("random")
    elapsed = times[:, None] - stimuli
    is_artifact = ((elapsed >= 0) & (elapsed < 1)).any(axis=1)
    (sweep,) = record(times, voltage + 200 * is_artifact).sweeps
    np.testing.assert_allclose(find_beats(sweep).stimuli, stimuli, atol=0.5)


def test_each_upstroke_stands_for_a_stimulus_if_none_is_known():
    times, voltage, stimuli = simulate_cell("pause")
    problem = cx.Problem(MS, record(times, voltage))
    onsets = problem.trials[0].protocol.onsets
    np.testing.assert_allclose(np.diff(onsets), np.diff(stimuli[1:]), atol=0.3)
    assert any("each upstroke stands for a stimulus" in note for note in problem.notes)


def test_stimulus_that_fails_in_a_recovered_cell_is_not_applied():
    times, voltage, stimuli = simulate_cell("pause")
    problem = cx.Problem(
        MS, record(times, voltage, stimuli=np.arange(*stimuli[[0, -1]] + [0, 1], 400))
    )
    assert len(problem.trials[0].protocol.onsets) == len(stimuli[1:])
    assert any("1 stimuli, the first at" in note for note in problem.notes)


def test_wave_that_blocks_elsewhere_is_not_applied_within_a_beat():
    times, voltage, stimuli = simulate_cell("pause")
    distant_stimuli = np.sort(np.append(stimuli, stimuli + 150)) - 30
    problem = cx.Problem(MS, record(times, voltage, stimuli=distant_stimuli))
    onsets = problem.trials[0].protocol.onsets
    np.testing.assert_allclose(np.diff(onsets), np.diff(stimuli[1:]), atol=0.3)


def test_beats_after_a_gap_are_not_fitted():
    times, voltage, stimuli = simulate_cell("s1s2")
    is_missing = (times > stimuli[3] - 50) & (times < stimuli[3] + 300)
    problem = cx.Problem(MS, record(times, np.where(is_missing, np.nan, voltage), stimuli=stimuli))
    onsets = times[0] + np.array(problem.trials[0].design.time_axis.beat_onsets)
    assert onsets[0] == pytest.approx(stimuli[6], abs=2)


def test_long_train_is_solved_in_stretches_that_span_its_apds():
    axis = build_problem("dynamic").trials[0].design.time_axis
    solved, whole = (np.array(x.apds, float) for x in (axis.solved, axis.whole))
    assert len(axis.beat_onsets) <= MAX_SOLVED_BEATS < np.sum(whole > 0)
    assert (solved == 0).any()
    assert max(np.nanmin(np.abs(solved - apd)) for apd in whole[whole > 0]) < 12


def test_selection_ends_for_a_train_just_over_the_solved_time():
    onsets = MAX_SOLVED_TIME_MS / 29.5 * np.arange(30)
    none = np.empty(0)
    train = RecordedTrain(onsets, onsets, onsets + 400, np.full(30, 400.0), none, none, none, ())
    np.testing.assert_array_equal(select_beats(train, none, 40).indices, np.arange(1, 30))


@pytest.mark.parametrize("name", ["block", "dynamic"])
def test_checks_pass_the_true_cell(name):
    checks = check_cell(build_problem(name))
    assert checks["capture"].value == 1
    assert checks["apd"].value < 0.01


def test_capture_check_fails_a_cell_that_follows_every_stimulus():
    check = check_cell(build_problem("block"), tau_close=60, tau_open=30)["capture"]
    assert not check.passed
    assert "draws capture, and the cell did not" in check.message


def test_apd_check_fails_a_cell_that_misses_only_premature_beats():
    checks = check_cell(build_problem("s1s2"), tau_open=60, tau_close=140)
    assert checks["capture"].passed
    assert not checks["apd"].passed


def test_train_without_a_beat_of_known_history_is_refused():
    times, voltage, stimuli = simulate_cell("block")
    is_kept = times < stimuli[2] + 100
    recording = record(times[is_kept], voltage[is_kept], stimuli=stimuli[:3])
    with pytest.raises(cx.InputError, match="no complete beat after"):
        cx.Problem(MS, recording)


def test_steady_and_irregular_recordings_share_a_problem():
    times, voltage, stimuli = simulate_cell("s1s2")
    problem = cx.Problem(MS, [simulate_raw_recording(450), record(times, voltage, stimuli=stimuli)])
    assert [type(trial.design.time_axis) for trial in problem.trials] == [SteadyBeats, BeatTrain]
    restored = decode_problem(*encode_problem(problem))
    for trial, restored_trial in zip(problem.trials, restored.trials, strict=True):
        assert restored_trial.design.time_axis == trial.design.time_axis
        np.testing.assert_array_equal(restored_trial.preprocessing_sd, trial.preprocessing_sd)


def test_stored_triggered_error_keeps_its_sd():
    (trial,) = cx.Problem(MS, simulate_raw_recording(450)).trials
    error = trial.preprocessing_error
    stored = decode_storable(error.encode() | {"kind": "triggered_averaging_error"})
    sd = replace(trial, preprocessing_error=stored).preprocessing_sd
    assert sd.max() == pytest.approx(0.05 * error.amplitude, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cycle_length": 450}, "none is the given 450 ms"),
        ({"stimuli": [3.05, 3.55, 4.05]}, "Give the stimulus times in ms"),
    ],
)
def test_timing_that_contradicts_the_beats_is_refused(arguments, message):
    times, voltage, _ = simulate_cell("s1s2")
    with pytest.raises(cx.InputError, match=message):
        cx.Problem(MS, record(times, voltage, **arguments))
