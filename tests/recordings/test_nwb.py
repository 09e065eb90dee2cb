"""The pairing of responses with stimuli in NWB files that the tests write."""

import datetime

import h5py
import numpy as np
import pytest

from cardiax.errors import InputError
from cardiax.recordings.read import read

pynwb = pytest.importorskip("pynwb")

INDICES = np.arange(1000)
VOLTAGE = -70 + 5 * np.sin(INDICES / 100)
STEP = 1.0 * ((INDICES >= 200) & (INDICES < 600))


class FileBuilder:
    """An NWB file of one electrode, in mV and pA, at 1 kHz by default."""

    def __init__(self, path):
        self.path = path
        self.file = pynwb.NWBFile("a", "a", datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC))
        device = self.file.create_device(name="amplifier")
        self.electrode = self.file.create_icephys_electrode(name="a", description="", device=device)

    def create_series(self, class_name, name, data, number=None, **fields):
        if "timestamps" not in fields:
            fields.setdefault("rate", 1000.0)
        number = None if number is None else np.uint64(number)
        return getattr(pynwb.icephys, class_name)(
            name=name, data=data, electrode=self.electrode, gain=1.0, sweep_number=number, **fields
        )

    def add_response(self, name, data=VOLTAGE, **fields):
        series = self.create_series("CurrentClampSeries", name, data, conversion=1e-3, **fields)
        self.file.add_acquisition(series)
        return series

    def add_stimulus(self, name, data, **fields):
        class_name = "CurrentClampStimulusSeries"
        series = self.create_series(class_name, name, data, conversion=1e-12, **fields)
        self.file.add_stimulus(series)
        return series

    def add_row(self, **fields):
        self.file.add_intracellular_recording(electrode=self.electrode, **fields)

    def write(self):
        with pynwb.NWBHDF5IO(self.path, "w") as io:
            io.write(self.file)
        return self.path


@pytest.fixture
def builder(tmp_path):
    return FileBuilder(tmp_path / "a.nwb")


def assert_currents_match(recording, expected):
    assert len(recording.sweeps) == len(expected)
    for sweep, current in zip(recording.sweeps, expected, strict=True):
        if current is None:
            assert sweep.current is None
        else:
            np.testing.assert_allclose(sweep.current, current, atol=1e-4)


def get_noted_series(recording, keyword):
    (note,) = [note for note in recording.notes if keyword in note]
    return note.partition(": ")[2].removesuffix(".")


def test_sweeps_that_were_stopped_early_keep_their_own_lengths(builder):
    responses = [np.where(INDICES < 700, VOLTAGE, padding) for padding in (0, np.nan)]
    for index, response in enumerate([*responses, VOLTAGE[:700], VOLTAGE, 0 * VOLTAGE]):
        builder.add_response(f"r{index}", response)
        builder.add_stimulus(f"s{index}", np.where(response.size > INDICES, STEP, np.nan))
    recording = read(builder.write())
    assert_currents_match(recording, [STEP[:700]] * 3 + [STEP])
    np.testing.assert_allclose(recording.sweeps[0].voltage, VOLTAGE[:700])
    assert get_noted_series(recording, "padding") == "r0, r1"
    assert get_noted_series(recording, "without samples") == "r4"


def test_stimulus_is_sampled_at_the_times_of_its_response(builder):
    stimuli = [
        (STEP[:-5], {"starting_time": 10.0}),
        (np.ones(400), {"starting_time": 10.2}),
        (np.roll(STEP, 50), {"starting_time": 9.95}),
        (STEP[::10], {"starting_time": 10.0, "rate": 100.0}),
        (np.repeat(STEP, 3), {"starting_time": 10.0, "rate": 3000.0}),
        (np.array([0.0, 1, 0, 0]), {"timestamps": [10.0, 10.2, 10.6, 11.0]}),
        (STEP, {"starting_time": 0.0}),
    ]
    for index, (data, fields) in enumerate(stimuli):
        builder.add_response(f"r{index}", starting_time=10.0)
        builder.add_stimulus(f"s{index}", data, **fields)
    recording = read(builder.write())
    assert_currents_match(recording, [STEP] * len(stimuli))
    assert get_noted_series(recording, "does not cover") == "r0, r1, r2"
    assert get_noted_series(recording, "starting_time") == "r6"


def test_bias_current_is_included_once(builder):
    cases = [(-3e-11, 0), (-3e-11, -30), (np.nan, 0), (-30.0, 0)]
    for index, (bias, baseline) in enumerate(cases):
        builder.add_response(f"r{index}", bias_current=bias)
        builder.add_stimulus(f"s{index}", 50 * STEP + baseline)
    recording = read(builder.write())
    assert_currents_match(recording, [50 * STEP - 30] * 2 + [50 * STEP] * 2)
    assert get_noted_series(recording, "includes") == "r0"
    assert get_noted_series(recording, "ignored") == "r3"


def test_repeated_sweep_numbers_are_resolved_by_other_attributes(builder):
    cases = [
        ("ra", "sb", {"number": 0, "starting_time": 0.0}),
        ("rb", "sa", {"number": 0, "starting_time": 2.0}),
        ("rc1", "sc1", {"number": 1}),
        ("rc2", "sc2", {"number": 1}),
        ("rd", "se", {"number": 2, "stimulus_description": "ramp"}),
        ("re", "sd", {"number": 2, "stimulus_description": "step"}),
        ("rf", "sg", {"number": 3}),
        ("rg", "sf", {"number": 3}),
    ]
    for level, (response_name, stimulus_name, fields) in enumerate(cases, 1):
        builder.add_response(response_name, **fields)
        builder.add_stimulus(stimulus_name, level * STEP, **fields)
    recording = read(builder.write())
    assert_currents_match(recording, [level * STEP for level in range(1, 7)] + [None] * 2)
    assert get_noted_series(recording, "no current") == "rf, rg"


def test_table_ranges_select_the_samples_of_each_sweep(builder):
    response = builder.add_response("r0", np.concatenate([VOLTAGE, VOLTAGE + 1, VOLTAGE[:10]]))
    stimulus = builder.add_stimulus("s", np.concatenate([np.zeros(100), STEP, 2 * STEP]))
    for response_start, stimulus_start in [(1000, 1100), (0, 100)]:
        builder.add_row(
            response=response,
            response_start_index=response_start,
            response_index_count=1000,
            stimulus=stimulus,
            stimulus_start_index=stimulus_start,
            stimulus_index_count=1000,
        )
    builder.add_row(response=builder.add_response("r1"), stimulus=builder.add_stimulus("t", -STEP))
    recording = read(builder.write())
    assert_currents_match(recording, [STEP, 2 * STEP, -STEP])
    np.testing.assert_allclose(recording.sweeps[1].voltage, VOLTAGE + 1)
    assert get_noted_series(recording, "outside the ranges") == "r0"


def test_unused_series_and_incomplete_stimuli_are_noted(builder):
    builder.add_response("r0", number=0)
    builder.add_stimulus("s0", np.where(INDICES == 5, np.nan, STEP), number=0)
    builder.file.add_acquisition(builder.create_series("VoltageClampSeries", "seal", STEP))
    recording = read(builder.write())
    assert_currents_match(recording, [None])
    assert get_noted_series(recording, "no current") == "r0"
    assert get_noted_series(recording, "other types") == "seal"


@pytest.mark.parametrize("dataset", ["acquisition/r0/data", "stimulus/presentation/s0/data"])
def test_declared_samples_over_the_limit_are_refused(builder, dataset):
    builder.add_response("r0", pynwb.H5DataIO(VOLTAGE, maxshape=(None,)))
    builder.add_stimulus("s0", pynwb.H5DataIO(STEP, maxshape=(None,)))
    with h5py.File(builder.write(), "r+") as file:
        file[dataset].resize((10**11,))
    with pytest.raises(InputError, match="over the limit"):
        read(builder.path)


COMMAND = -80 + 100 * STEP
CLAMP_CURRENT = 300 * STEP + np.random.default_rng(0).normal(size=INDICES.size)


def add_clamp_sweep(builder, number, current=CLAMP_CURRENT, command=COMMAND):
    response = builder.create_series(
        "VoltageClampSeries", f"i{number}", current, number, conversion=1e-12
    )
    builder.file.add_acquisition(response)
    if command is not None:
        stimulus = builder.create_series(
            "VoltageClampStimulusSeries", f"v{number}", command + 80, number, conversion=1e-3
        )
        stimulus.fields["offset"] = -0.08
        builder.file.add_stimulus(stimulus)


def test_voltage_clamp_matches_pynwb(builder):
    for number in (10, 2):
        add_clamp_sweep(builder, number, number * CLAMP_CURRENT, COMMAND + number)
    recording = read(builder.write())
    assert (recording.unit, recording.current_unit, recording.notes) == ("mV", "pA", ())
    with pynwb.NWBHDF5IO(builder.path, "r") as io:
        stored = io.read()
        for number, sweep in zip((2, 10), recording.sweeps, strict=True):
            current = stored.acquisition[f"i{number}"].get_data_in_units()
            voltage = stored.stimulus[f"v{number}"].get_data_in_units()
            np.testing.assert_allclose(sweep.current, 1e12 * current)
            np.testing.assert_allclose(sweep.voltage, 1e3 * voltage)
            np.testing.assert_allclose(sweep.voltage, COMMAND + number, atol=1e-4)


def test_clamp_selects_among_both_kinds_of_series(builder):
    builder.add_response("u", number=0)
    builder.add_stimulus("s", 50 * STEP, number=0)
    add_clamp_sweep(builder, 1)
    default = read(builder.write())
    np.testing.assert_allclose(default.current, 50 * STEP)
    assert any("--clamp voltage" in note for note in default.notes)
    np.testing.assert_allclose(read(builder.path, clamp="voltage").voltage, COMMAND, atol=1e-4)


def test_incomplete_voltage_clamp_sweeps(builder):
    add_clamp_sweep(builder, 0, current=CLAMP_CURRENT * (INDICES < 700))
    add_clamp_sweep(builder, 1, current=300 * STEP, command=COMMAND[:600])
    add_clamp_sweep(builder, 2, command=None)
    padded, noise_free, unpaired = read(builder.write()).sweeps
    assert padded.time.size == 700
    np.testing.assert_allclose(noise_free.voltage, COMMAND, atol=1e-4)
    assert not unpaired.has_command
