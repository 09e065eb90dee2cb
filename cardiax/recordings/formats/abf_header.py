"""The headers of ABF versions 1 and 2 in one form, with the fields that pyABF omits or rounds.

Field names and byte offsets are those of Axon's header definitions.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cardiax.recordings.formats.abf_waveform import Epoch, EpochType, Output
from cardiax.recordings.units import normalize_unit

SECTOR_BYTES = 512
EPISODIC_MODE = 5  # the only nOperationMode in which waveforms are played
NO_WAVEFORM_SOURCE = 0
EPOCH_TABLE_SOURCE = 1
# Values of nULParamToVary that leave analog waveforms unchanged: the time between sweeps, the
# number of leak subtraction pulses, and digital outputs.
NEUTRAL_LIST_PARAMETERS = (7, *range(9, 21))
EPOCH_FIELDS = (  # in the order of the attributes of `Epoch`
    "nEpochType",
    "fEpochInitLevel",
    "fEpochLevelInc",
    "lEpochInitDuration",
    "lEpochDurationInc",
    "lEpochPulsePeriod",
    "lEpochPulseWidth",
)
ABF1_HEADER_BYTES = {0: 2048, 1.6: 5120, 1.8: 6144}  # by the first version with that size
ABF1_FIELDS = {  # name: (format, byte offset)
    "fADCSecondSampleInterval": ("<f4", 126),
    "lClockChange": ("<i4", 194),
    "sADCChannelName": ("(16,)S10", 442),
    "sADCUnits": ("(16,)S8", 602),
    "sDACChannelUnits": ("(2,)S8", 1346),
    "fDACHoldingLevel": ("(2,)<f4", 1394),
    "_nWaveformSource": ("<i2", 1438),
    "lEpochPulsePeriod": ("(2,10)<i4", 2136),
    "lEpochPulseWidth": ("(2,10)<i4", 2216),
    "nWaveformEnable": ("(2,)<i2", 2296),
    "nWaveformSource": ("(2,)<i2", 2300),
    "nInterEpisodeLevel": ("(2,)<i2", 2304),
    "nEpochType": ("(2,10)<i2", 2308),
    "fEpochInitLevel": ("(2,10)<f4", 2348),
    "fEpochLevelInc": ("(2,10)<f4", 2428),
    "lEpochInitDuration": ("(2,10)<i4", 2508),
    "lEpochDurationInc": ("(2,10)<i4", 2588),
    "nConditEnable": ("(2,)<i2", 3260),
    "fPostTrainPeriod": ("(2,)<f4", 3304),
    "fPostTrainLevel": ("(2,)<f4", 3312),
    "nULEnable": ("(2,)<i2", 3360),
    "nULParamToVary": ("(2,)<i2", 3368),
    "nAlternateDACOutputState": ("<i2", 5876),
}


@dataclass(frozen=True)
class Header:
    """What an ABF header states. Lengths and indices count the samples of one channel.

    Attributes:
        labels: The name and the normalized unit of each input channel.
        dt: The sample interval in ms.
        sweep_length: The length of a complete sweep.
        stored_lengths: The length of each sweep, if the file has a synch array.
        outputs: The analog outputs.
        clock_change: The index within a sweep from which a second interval applies, and that
            interval in ms.
    """

    labels: list[tuple[str, str | None]]
    dt: float
    sweep_length: int
    stored_lengths: list[int]
    outputs: list[Output]
    clock_change: tuple[int, float] | None = None


def validate_entry_counts(path: Path) -> None:
    """Reject counts of entries that the file cannot hold, since pyABF allocates lists that long.

    Args:
        path: An .abf file.
    """
    words = np.fromfile(path, "<u4", SECTOR_BYTES // 4)
    if words[0].tobytes() == b"ABF2":
        # lActualEpisodes, and the count of each section but the samples, which are not in a list.
        counts = np.append(words[3], np.delete(words[21:93:4], 10))
    else:
        counts = words[[4, 12, 24]]  # lActualEpisodes, lNumTagEntries and lSynchArraySize
    if counts.max() > path.stat().st_size:
        raise ValueError(f"its header declares {counts.max():,} entries")


def read_header(abf: Any) -> Header:
    """Read the header of either version.

    Args:
        abf: A `pyabf.ABF`, whose samples need not be loaded.
    """
    return _read_abf1_header(abf) if abf.abfVersion["major"] == 1 else _read_abf2_header(abf)


def _read_abf1_header(abf: Any) -> Header:
    header = abf._headerV1
    fields = _read_abf1_fields(abf)
    outputs = []
    for dac, unit in enumerate(fields["sDACChannelUnits"]):
        epochs = list(map(Epoch, *(fields[name][dac] for name in EPOCH_FIELDS), strict=True))
        list_parameters = [fields["nULParamToVary"][dac]] if fields["nULEnable"][dac] else []
        outputs.append(_build_output(abf, fields, dac, _decode(unit), epochs, list_parameters))

    channel_count = abf.channelCount
    sweep_length = header.lNumSamplesPerEpisode // channel_count
    clock_change = None
    second_interval = fields["fADCSecondSampleInterval"]
    if abf.nOperationMode == EPISODIC_MODE and second_interval > 0:
        change_index = fields["lClockChange"] // channel_count or sweep_length // 2
        clock_change = (change_index, _convert_interval(second_interval * channel_count))
    synch_offset = SECTOR_BYTES * header.lSynchArrayPtr
    synch_array = np.fromfile(abf.abfFilePath, "2<i4", header.lSynchArraySize, offset=synch_offset)
    return Header(
        labels=[
            _build_label(_decode(fields["sADCChannelName"][adc]), _decode(fields["sADCUnits"][adc]))
            for adc in header.nADCSamplingSeq[:channel_count]
        ],
        dt=_convert_interval(header.fADCSampleInterval * channel_count),
        sweep_length=sweep_length,
        stored_lengths=(synch_array[:, 1] // channel_count).tolist(),
        outputs=outputs,
        clock_change=clock_change,
    )


def _read_abf1_fields(abf: Any) -> dict[str, Any]:
    """Read `ABF1_FIELDS`. Those that are beyond the header of an earlier version are zero."""
    version = round(abf._headerV1.fFileVersionNumber, 2)
    header_bytes = max(size for first, size in ABF1_HEADER_BYTES.items() if first <= version)
    content = np.fromfile(abf.abfFilePath, "u1", header_bytes)
    content = np.pad(content, (0, max(ABF1_HEADER_BYTES.values()) - content.size))
    fields = {
        name: np.frombuffer(content, dtype, 1, offset)[0].tolist()
        for name, (dtype, offset) in ABF1_FIELDS.items()
    }
    if version < 1.6 and fields["_nWaveformSource"]:  # its waveform is in fields that are not read
        fields["nWaveformEnable"] = [dac == abf._headerV1.nActiveDACChannel for dac in range(2)]
        fields["nWaveformSource"] = [None, None]
    return fields


def _read_abf2_header(abf: Any) -> Header:
    fields = vars(abf._protocolSection) | vars(abf._dacSection)
    table = vars(abf._epochPerDacSection)
    all_epochs = list(map(Epoch, *(table[name] for name in EPOCH_FIELDS), strict=True))
    user_lists = _read_abf2_user_lists(abf)
    outputs = []
    for dac, unit_index in enumerate(fields["lDACChannelUnitsIndex"]):
        unit = abf._stringsSection._indexedStrings[unit_index]
        epochs = [all_epochs[row] for row, number in enumerate(table["nDACNum"]) if number == dac]
        list_parameters = [parameter for number, _, parameter in user_lists if number == dac]
        outputs.append(_build_output(abf, fields, dac, unit, epochs, list_parameters))
    return Header(
        labels=list(map(_build_label, abf.adcNames, abf.adcUnits, strict=True)),
        dt=_convert_interval(fields["fADCSequenceInterval"]),
        sweep_length=fields["lNumSamplesPerEpisode"] // abf.channelCount,
        stored_lengths=[length // abf.channelCount for length in abf._synchArraySection.lLength],
        outputs=outputs,
    )


def _read_abf2_user_lists(abf: Any) -> list[list[int]]:
    """Read nListNum, nULEnable and nULParamToVary. A stored list applies whatever its nULEnable."""
    section = abf._userListSection
    offsets = section._byteStart + section._entrySize * np.arange(section._entryCount)
    return [np.fromfile(abf.abfFilePath, "<i2", 3, offset=offset).tolist() for offset in offsets]


def _build_output(
    abf: Any,
    fields: dict[str, Any],
    dac: int,
    unit: str,
    epochs: list[Epoch],
    list_parameters: list[int],
) -> Output:
    """Describe one analog output.

    Args:
        abf: The `pyabf.ABF`.
        fields: The header fields that both versions have.
        dac: The index of the output.
        unit: Its unit as written.
        epochs: Its epoch table.
        list_parameters: The nULParamToVary of its user list, if it has one.
    """
    unit = normalize_unit(unit)
    holding_level = fields["fDACHoldingLevel"][dac]
    source = fields["nWaveformSource"][dac]
    is_enabled = abf.nOperationMode == EPISODIC_MODE and fields["nWaveformEnable"][dac]
    if not is_enabled or source == NO_WAVEFORM_SOURCE:
        return Output(unit, holding_level)
    unknown_reason = None
    if source != EPOCH_TABLE_SOURCE:
        unknown_reason = "it is in a stimulus file, or in a header from before ABF 1.6"
    elif any(parameter not in NEUTRAL_LIST_PARAMETERS for parameter in list_parameters):
        unknown_reason = "a user list overrides its epoch table"
    elif fields["nAlternateDACOutputState"] and dac < 2:
        unknown_reason = "outputs 0 and 1 alternate between sweeps"
    has_post_train = fields["nConditEnable"][dac] and fields["fPostTrainPeriod"][dac] > 0
    return Output(
        unit,
        holding_level,
        epochs=tuple(epoch for epoch in epochs if epoch.type != EpochType.DISABLED),
        keeps_last_level=bool(fields["nInterEpisodeLevel"][dac]),
        post_train_level=fields["fPostTrainLevel"][dac] if has_post_train else None,
        unknown_reason=unknown_reason,
    )


def _decode(text: bytes) -> str:
    return text.partition(b"\0")[0].decode("latin-1")


def _build_label(name: str, unit: str) -> tuple[str, str | None]:
    return name.strip(), normalize_unit(unit.strip("?")) or None  # pyABF gives "?" for no unit


def _convert_interval(microseconds: float) -> float:
    return float(f"{microseconds / 1000:.7g}")  # the file has single precision
