"""ABF files that the tests write, and real ones whose recorded current is the reference."""

import struct

import numpy as np
import pytest
from scipy.signal import lfilter

from cardiax.errors import InputError
from cardiax.recordings.formats.third_party import import_reader
from cardiax.recordings.read import read

DT = 0.1
SWEEP_LENGTH = 3200  # whose first 50 samples precede the epochs
INDICES = np.arange(SWEEP_LENGTH)
VOLTAGE = np.tile(-70 + 5 * np.sin(INDICES / 100), (3, 1))
# An epoch is (type, level, level increment, duration, pulse period, pulse width).
STEP_EPOCHS = [(1, 0, 0, 450, 0, 0), (1, 50, 25, 1500, 0, 0)]
IS_STEP = (INDICES >= 500) & (INDICES < 2000)
STEPS = np.outer([50, 75, 100], IS_STEP)
OTHER_STEPS = np.outer([50, 120, 300], IS_STEP)
GAIN_FIELDS = (10 / 3276.8, 0, 1, 0)  # instrument scale and offset, signal gain and offset


def write_abf(
    path,
    version,
    channels=(("Vm", "mV", VOLTAGE),),
    outputs=(("pA", STEP_EPOCHS),),
    dt=DT,
    list_parameter=None,
    alternates=False,
    source=1,
    lengths=(),
):
    """Write an episodic file. A channel is (name, unit, values), and an output (unit, epochs)."""
    counts = np.round(10 * np.stack([values for *_, values in channels], axis=-1)).astype("<i2")
    sweep_count, sweep_length, channel_count = counts.shape
    header = bytearray(8192)

    def put(offset, layout, *values):
        struct.pack_into(f"<{layout}", header, offset, *values)

    for index, length in enumerate(lengths):
        put(7680 + 8 * index, "2i", 0, length * channel_count)
    if version == 1:
        put(0, "4sfhihii", b"ABF ", 1.83, 5, counts.size, 0, sweep_count, 20240203)
        put(40, "i", 16)
        put(92, "2i", 15, len(lengths))
        put(120, "hf", channel_count, 1000 * dt / channel_count)
        put(138, "i", sweep_length * channel_count)
        put(244, "2f2i", 10, 10, 32768, 32768)
        put(410, "16h", *range(16))
        for index, (name, unit, _) in enumerate(channels):
            put(442 + 10 * index, "10s", name.encode("latin-1"))
            put(602 + 8 * index, "8s", unit.encode("latin-1"))
            for offset, value in zip((730, 922, 986, 1050, 1114), (1, *GAIN_FIELDS), strict=True):
                put(offset + 4 * index, "f", value)
        for dac, (unit, epochs) in enumerate(outputs):
            put(1346 + 8 * dac, "8s", unit.encode("latin-1"))
            put(2296 + 2 * dac, "h", bool(epochs))
            put(2300 + 2 * dac, "h", source)
            for index, (epoch_type, *values) in enumerate(epochs, 10 * dac):
                put(2308 + 2 * index, "h", epoch_type)
                offsets = (2348, 2428, 2508, 2136, 2216)
                for offset, layout, value in zip(offsets, "ffiii", values, strict=True):
                    put(offset + 4 * index, layout, value)
        put(3360, "h6xh", list_parameter is not None, list_parameter or 0)
        put(5876, "h", alternates)
    else:
        strings = [text for *labels, _ in channels for text in labels]
        strings += [unit for unit, _ in outputs]
        text = "\0".join(["", "", *strings]).encode("latin-1")
        put(3072, f"{len(text)}s", text)
        rows = [(dac, epoch) for dac, (_, epochs) in enumerate(outputs) for epoch in epochs]
        put(0, "4s4B3I", b"ABF2", 0, 0, 6, 2, 512, sweep_count, 20240203)
        for offset, section in {
            76: (1, 512, 1),
            92: (2, 128, channel_count),
            108: (3, 256, len(outputs)),
            124: (7, 32, len(rows)),
            156: (4, 48, len(rows)),
            172: (5, 64, list_parameter is not None),
            220: (6, len(text), 1),
            236: (16, 2, counts.size),
            316: (15, 8, len(lengths)),
        }.items():
            put(offset, "2Iq", *section)
        put(512, "hf16xi", 5, 1000 * dt, sweep_length * channel_count)
        put(512 + 110, "2f2i", 10, 10, 32768, 32768)
        put(512 + 182, "h", alternates)
        for index in range(channel_count):
            put(1024 + 128 * index + 28, "f8x4f", 1, *GAIN_FIELDS)
            put(1024 + 128 * index + 74, "2i", 1 + 2 * index, 2 + 2 * index)
        for dac, (_, epochs) in enumerate(outputs):
            put(1536 + 256 * dac + 28, "i8x2h", 1 + 2 * channel_count + dac, bool(epochs), source)
        for index, (dac, epoch) in enumerate(rows):
            put(2048 + 48 * index, "3h2fi4x2i", index, dac, *epoch)
        put(2560, "3h", 0, 0, list_parameter or 0)
    path.write_bytes(header + counts.tobytes())
    return path


def patch_file(path, offset, layout, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(f"<{layout}", content, offset, *values)
    path.write_bytes(content)


def get_currents(recording):
    return [sweep.current for sweep in recording.sweeps]


def add_monitor_noise(current):
    """Filter a current with a time constant of one sample, and add noise and hum."""
    noise = np.random.default_rng(0).normal(0, 3, current.shape)
    return lfilter([0.63], [1, -0.37], current) + noise + 2 * np.sin(2 * np.pi * INDICES / 200)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.abf"


@pytest.fixture(params=[1, 2], ids=["abf1", "abf2"])
def version(request):
    return request.param


def test_command_on_output_1_is_read_with_one_input(path, version):
    recording = read(write_abf(path, version, outputs=[("mV", []), ("pA", STEP_EPOCHS)]))
    np.testing.assert_array_equal(get_currents(recording), STEPS)
    assert recording.notes == ()


def test_micro_signs_are_kept(path, version):
    recording = read(write_abf(path, version, [("Vm", "µV", VOLTAGE)], [("µA", STEP_EPOCHS)]))
    np.testing.assert_allclose(recording.sweeps[0].voltage, VOLTAGE[0] / 1000, atol=1e-4)
    np.testing.assert_array_equal(get_currents(recording), 1e6 * STEPS)


@pytest.mark.parametrize("dt", [3.0, 0.03, 0.1])
def test_sample_interval_is_exact(path, version, dt):
    channels = [("Vm", "mV", VOLTAGE), ("bath", "C", 0 * VOLTAGE), ("P", "Pa", 0 * VOLTAGE)]
    assert read(write_abf(path, version, channels, dt=dt)).sweeps[0].time[-1] == INDICES[-1] * dt


def test_second_sample_interval_applies_after_the_clock_change(path):
    patch_file(write_abf(path, 1), 126, "f", 500)
    patch_file(path, 194, "i", 1000)
    sweep = read(path).sweeps[1]
    np.testing.assert_allclose(np.diff(sweep.time), np.where(INDICES[:-1] < 1000, 0.1, 0.5))
    np.testing.assert_array_equal(sweep.current, STEPS[1])


def test_sweeps_keep_their_own_lengths(path, version):
    lengths = [3200, 3200, 1000]
    write_abf(path, version, lengths=lengths)
    patch_file(path, {1: 10, 2: 244}[version], "i", sum(lengths))
    for sweep, length, current in zip(read(path).sweeps, lengths, STEPS, strict=True):
        np.testing.assert_allclose(sweep.voltage, VOLTAGE[0, :length], atol=0.051)
        np.testing.assert_array_equal(sweep.current, current[:length])


def test_last_sweep_may_be_short_without_a_synch_array(path):
    patch_file(write_abf(path, 1), 10, "i", 7400)
    assert [sweep.time.size for sweep in read(path).sweeps] == [3200, 3200, 1000]


@pytest.mark.parametrize(("duration", "pulse_count"), [(1500, 3), (1519, 3), (1520, 4)])
def test_train_has_each_pulse_that_ends_within_its_epoch(path, version, duration, pulse_count):
    write_abf(path, version, outputs=[("pA", [(3, 900, 0, duration, 500, 20)])])
    sweep = read(path).sweeps[0]
    np.testing.assert_allclose(sweep.stimuli, 5 + 50 * np.arange(pulse_count))
    assert sweep.current.sum() == 900 * 20 * pulse_count


@pytest.mark.parametrize(
    ("epoch_type", "expected"),
    [
        (2, np.linspace(10, 50, 9)),
        (3, [50, 50, 10, 10, 50, 50, 10, 10, 10]),
        (4, [10, 30, 50, 30, 10, 30, 50, 30, 10]),
        (5, [10, 30, 50, 30, 10, 30, 50, 30, 10]),
        (7, [50, -30, 10, 10, 50, -30, 10, 10, 10]),
    ],
)
def test_epoch_starts_from_the_previous_level(path, epoch_type, expected):
    epochs = [(1, 10, 0, 50, 0, 0), (1, 99, 0, 0, 0, 0), (epoch_type, 50, 0, 9, 4, 2)]
    current = read(write_abf(path, 2, outputs=[("pA", epochs)])).sweeps[0].current
    np.testing.assert_allclose(current[99:110], [10, *expected, 0], atol=1e-9)


def test_sweep_starts_at_the_level_after_its_conditioning_train(path):
    patch_file(write_abf(path, 1), 3260, "h42xf4xf", 1, 100, -20)
    np.testing.assert_array_equal(get_currents(read(path)), STEPS - 20 * (INDICES < 50))


UNKNOWN_WAVEFORMS = {
    "user list": {"list_parameter": 22},
    "alternate": {"alternates": True},
    "stimulus file": {"source": 2},
    "no period": {"outputs": [("pA", [(3, 900, 0, 1500, 0, 0)])]},
    "unknown type": {"outputs": [("pA", [(6, 900, 0, 1500, 500, 20)])]},
    "longer than a sweep": {"outputs": [("pA", [(1, 900, 0, 2_000_000_000, 0, 0)])]},
}


@pytest.mark.parametrize("reason", UNKNOWN_WAVEFORMS)
def test_unknown_waveform_gives_the_recorded_current_or_none(path, version, reason):
    recording = read(write_abf(path, version, **UNKNOWN_WAVEFORMS[reason]))
    assert get_currents(recording) == [None] * 3
    assert reason in recording.notes[0]
    # A constant voltage that follows its current could be mistaken for voltage clamp.
    channels = [("Im", "pA", OTHER_STEPS), ("Vm", "mV", 0 * VOLTAGE - 70)]
    recording = read(write_abf(path, version, channels, **UNKNOWN_WAVEFORMS[reason]))
    np.testing.assert_allclose(get_currents(recording), OTHER_STEPS, atol=1e-3)


def test_user_list_of_sweep_intervals_keeps_the_command(path, version):
    recording = read(write_abf(path, version, list_parameter=7))
    np.testing.assert_array_equal(get_currents(recording), STEPS)


def test_samples_after_a_short_header_are_not_read_as_epochs(path):
    content = write_abf(path, 1).read_bytes()
    path.write_bytes(content[:2048] + content[8192:])
    patch_file(path, 4, "f", 1.5)
    patch_file(path, 40, "i", 4)
    recording = read(path)
    assert (get_currents(recording), recording.notes) == ([None] * 3, ())
    patch_file(path, 1438, "h", 1)
    assert "before ABF 1.6" in read(path).notes[0]


@pytest.mark.parametrize(
    "played",
    [
        OTHER_STEPS,
        STEPS + np.outer([0, 0, 15], IS_STEP),
        STEPS * [[1], [0], [1]],
        np.roll(STEPS, 30, axis=1),
        STEPS + 200 * (abs(INDICES - 2500) < 5),
        STEPS - 40,
    ],
    ids=["levels", "one level", "skipped sweep", "delay", "extra pulse", "holding current"],
)
def test_recorded_current_replaces_a_command_that_differs(path, played):
    recorded = add_monitor_noise(played)
    recording = read(write_abf(path, 1, [("Vm", "mV", VOLTAGE), ("Im", "pA", recorded)]))
    np.testing.assert_allclose(get_currents(recording), recorded, atol=0.051)
    assert "recorded current differs" in recording.notes[0]


def test_recorded_current_replaces_a_train_with_a_missing_short_pulse(path):
    recorded = add_monitor_noise(np.tile(900 * np.isin(INDICES, [50, 51, 550, 551]), (3, 1)))
    channels = [("Vm", "mV", VOLTAGE), ("Im", "pA", recorded)]
    recording = read(write_abf(path, 1, channels, [("pA", [(3, 900, 0, 1500, 500, 2)])]))
    np.testing.assert_allclose(recording.sweeps[0].stimuli, [5, 55])


@pytest.mark.parametrize(
    ("unit", "amplitude", "sign"), [("pA", 1, 1), ("pA", 1, -1), ("nA", 1000, 1)]
)
def test_command_is_kept_if_the_recorded_current_follows_it(path, unit, amplitude, sign):
    epochs = [STEP_EPOCHS[0], (1, 50 * amplitude, 25 * amplitude, 1500, 0, 0)]
    recorded = sign * add_monitor_noise(STEPS)
    channels = [("Vm", "mV", VOLTAGE), ("Im", unit, recorded)]
    recording = read(write_abf(path, 1, channels, [("pA", epochs)]))
    np.testing.assert_array_equal(get_currents(recording), amplitude * STEPS)
    assert recording.notes == ()


def test_command_is_kept_if_the_current_input_is_disconnected(path):
    channels = [("Vm", "mV", VOLTAGE), ("Im", "pA", add_monitor_noise(0 * STEPS))]
    recording = read(write_abf(path, 1, channels))
    np.testing.assert_array_equal(get_currents(recording), STEPS)
    assert "disconnected" in recording.notes[0]


def test_one_of_several_current_outputs_must_be_chosen(path, version):
    write_abf(path, version, outputs=[("pA", [(1, 10, 0, 100, 0, 0)]), ("pA", STEP_EPOCHS)])
    recording = read(path)
    assert get_currents(recording) == [None] * 3
    assert "--current" in recording.notes[0]
    np.testing.assert_array_equal(get_currents(read(path, current="output 1")), STEPS)


def test_holding_current_on_another_output_does_not_hide_voltage_clamp(path, version):
    channels = [("Im", "pA", STEPS), ("Vm", "mV", VOLTAGE)]
    write_abf(path, version, channels, [("mV", STEP_EPOCHS), ("pA", [])])
    patch_file(path, {1: 1398, 2: 1536 + 256 + 12}[version], "f", 20)
    with pytest.raises(InputError, match="voltage clamp"):
        read(path)


def test_declared_samples_over_the_limit_are_refused(path, version):
    patch_file(write_abf(path, version), {1: 10, 2: 244}[version], "i", 2_000_000_000)
    with pytest.raises(InputError, match="over the limit"):
        read(path)


def test_declared_sweeps_that_the_file_cannot_hold_are_refused(path, version):
    patch_file(write_abf(path, version), {1: 16, 2: 12}[version], "i", 1_000_000)
    with pytest.raises(InputError, match="declares 1,000,000 entries"):
        read(path)


def test_real_user_list_gives_the_documented_steps(recordings):
    sweeps = read(recordings / "neuron/2020_03_02_0000.abf").sweeps
    expected = [25, 50, 100, 150, 200, 250, 300, 350, 400, 500, 600]
    actual = [sweep.current[2000:6000].mean() for sweep in sweeps[5:]]
    np.testing.assert_allclose(actual, expected, atol=3)


@pytest.mark.parametrize("name", ["18425108.abf", "18425108_abf1.abf"])
def test_real_train_matches_its_recorded_current(recordings, name):
    recording = read(recordings / "neuron" / name)
    sweep = recording.sweeps[0]
    recorded = read(recordings / "neuron" / name, current="Imemb").sweeps[0]
    assert (sweep.stimuli.size, sweep.current.max()) == (20, 2500)
    np.testing.assert_allclose(sweep.stimuli, recorded.stimuli, atol=0.2)
    assert "offset" in recording.notes[0]


CLAMP_EPOCHS = [(1, -80, 0, 450, 0, 0), (1, -40, 20, 1500, 0, 0)]
COMMANDS = np.where(IS_STEP, [[-40], [-20], [0]], -80.0)
CLAMP_CURRENT = ("Im", "nA", np.round(np.sin(INDICES / 50) * [[1], [2], [3]], 1))


def write_clamp(path, version, monitor=None, outputs=(("mV", CLAMP_EPOCHS),), **options):
    """Write a voltage clamp that is held at -80 mV, with `monitor` as its recorded voltage."""
    channels = [CLAMP_CURRENT] + ([] if monitor is None else [("Vm", "mV", monitor)])
    write_abf(path, version, channels, outputs, **options)
    patch_file(path, {1: 1394, 2: 1536 + 12}[version], "f", -80)
    return path


def get_voltages(recording):
    return [sweep.voltage for sweep in recording.sweeps]


def test_voltage_clamp_is_read_without_the_option(path, version):
    recording = read(write_clamp(path, version))
    assert (recording.sweeps[0].clamp, recording.current_unit) == ("voltage", "pA")
    np.testing.assert_array_equal(get_voltages(recording), COMMANDS)
    np.testing.assert_allclose(get_currents(recording), 1000 * CLAMP_CURRENT[2], atol=0.01)
    assert recording.notes == ()


@pytest.mark.parametrize(
    "monitor",
    [lfilter([0.1], [1, -0.9], COMMANDS + 80) - 78, 0 * COMMANDS],
    ids=["slow clamp with offset", "disconnected"],
)
def test_voltage_waveform_is_preferred_to_its_monitor(path, monitor):
    np.testing.assert_array_equal(get_voltages(read(write_clamp(path, 2, monitor))), COMMANDS)


def test_holding_potential_of_the_amplifier_shifts_the_waveform(path):
    monitor = COMMANDS - 30 + np.random.default_rng(0).normal(0, 0.3, COMMANDS.shape)
    recording = read(write_clamp(path, 2, monitor), clamp="voltage")
    np.testing.assert_allclose(get_voltages(recording), COMMANDS - 30, atol=0.05)


def test_monitor_that_contradicts_the_voltage_waveform_requires_a_choice(path):
    monitor = np.where(IS_STEP, 30, COMMANDS)
    write_clamp(path, 1, monitor)
    with pytest.raises(InputError, match=r"differs from the waveform.*--column"):
        read(path, clamp="voltage")
    for column, expected in [("Vm", monitor), ("output 0", COMMANDS)]:
        recording = read(path, clamp="voltage", column=column)
        np.testing.assert_allclose(get_voltages(recording), expected, atol=0.01)


def test_unknown_voltage_waveform_gives_the_recorded_voltage_or_no_command(path, version):
    recording = read(write_clamp(path, version, COMMANDS - 7, source=2))
    np.testing.assert_allclose(get_voltages(recording), COMMANDS - 7, atol=0.01)
    recording = read(write_clamp(path, version, source=2))
    assert "stimulus file" in recording.notes[0]
    assert not recording.sweeps[0].has_command


def test_each_of_two_amplifiers_has_its_own_voltage_waveform(path, version):
    outputs = [("mV", STEP_EPOCHS), ("mV", [(1, -50, 0, 100, 0, 0)])]
    write_abf(path, version, [CLAMP_CURRENT, ("Im2", "pA", OTHER_STEPS)], outputs)
    np.testing.assert_array_equal(get_voltages(read(path)), STEPS)
    second = read(path, current="Im2")
    assert second.sweeps[0].voltage.min() == -50
    np.testing.assert_allclose(get_currents(second), OTHER_STEPS, atol=0.01)


def test_current_clamp_is_refused_as_voltage_clamp(path):
    channels = [("Vm", "mV", VOLTAGE), ("Im", "pA", STEPS)]
    write_abf(path, 2, channels, [("pA", STEP_EPOCHS), ("mV", [])])
    with pytest.raises(InputError, match="current clamp recording"):
        read(path, clamp="voltage")


@pytest.mark.parametrize("channel", [0, 1])
def test_real_voltage_clamp_matches_pyabf(recordings, channel):
    path = recordings / "neuron/18702001-step.abf"
    recording = read(path, current=channel, current_unit="pA")
    abf = import_reader("pyabf").ABF(path)
    assert len(recording.sweeps) == abf.sweepCount
    for index, sweep in enumerate(recording.sweeps):
        abf.setSweep(index, channel)
        np.testing.assert_allclose(sweep.time, 1000 * abf.sweepX)
        np.testing.assert_allclose(sweep.voltage, abf.sweepC)
        np.testing.assert_allclose(sweep.current, abf.sweepY)
