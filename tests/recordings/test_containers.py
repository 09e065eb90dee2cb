"""MAT files, NumPy archives and workbooks with several arrays, and the size limits of `read`."""

import struct
import zipfile

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from cardiax.errors import InputError
from cardiax.recordings.formats import limits
from cardiax.recordings.read import read
from cardiax.simulation.protocols import Pacing

TIME = np.arange(400.0)
FIRST = np.array([TIME, -80 + 110 * np.exp(-((TIME / 150) ** 4))])
SECOND = np.array([TIME[:300] / 2, FIRST[1, :300] - 1])
RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def assert_sweeps(recording, *expected):
    for sweep, samples in zip(recording.sweeps, expected, strict=True):
        np.testing.assert_allclose([sweep.time, sweep.voltage], samples)


def make_cell_array(*elements):
    cells = np.empty(len(elements), dtype=object)
    for index, element in enumerate(elements):
        cells[index] = element
    return cells


def write_mat73(path, variables):
    """Write doubles, and lists of them as cell arrays, in the HDF5 layout of MATLAB."""

    def write_array(group, name, value):
        if isinstance(value, list):
            elements = file.require_group("#refs#")
            references = [
                write_array(elements, f"{name}{index}", item).ref
                for index, item in enumerate(value)
            ]
            dataset = group.create_dataset(name, data=[references], dtype=h5py.ref_dtype)
        else:
            dataset = group.create_dataset(name, data=np.atleast_2d(value).T, compression="gzip")
        dataset.attrs["MATLAB_class"] = np.bytes_("cell" if isinstance(value, list) else "double")
        return dataset

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write_array(file, name, value)
    with path.open("r+b") as raw_file:
        raw_file.write(b"MATLAB 7.3 MAT-file".ljust(116) + bytes(8) + b"\x00\x02IM")


def format_relationships(kind, targets):
    items = (
        f'<Relationship Id="{target}" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/>'
        for target in targets
    )
    return f"<Relationships>{''.join(items)}</Relationships>"


def write_workbook(path, sheets):
    """Write an .xlsx file from lists of rows by sheet name, with None for an empty cell."""

    def format_cell(value):
        if value == "#N/A":
            return f'<c t="e"><v>{value}</v></c>'
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return "<c/>" if value is None else f"<c><v>{value}</v></c>"

    entries = "".join(f'<sheet name="{name}" r:id="worksheets/{name}.xml"/>' for name in sheets)
    targets = [f"worksheets/{name}.xml" for name in sheets]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_rels/.rels", format_relationships("officeDocument", ["xl/workbook.xml"]))
        archive.writestr("xl/_rels/workbook.xml.rels", format_relationships("worksheet", targets))
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns:r="{RELATIONSHIPS}"><sheets>{entries}</sheets></workbook>',
        )
        for target, rows in zip(targets, sheets.values(), strict=True):
            body = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
            archive.writestr(
                f"xl/{target}", f"<worksheet><sheetData>{body}</sheetData></worksheet>"
            )


def write_ods(path, rows):
    """Write one OpenDocument sheet."""

    def format_cell(value):
        kind = "string" if isinstance(value, str) else f'float" office:value="{value}'
        text = f"<text:p>{value}</text:p>"
        return f'<table:table-cell office:value-type="{kind}">{text}</table:table-cell>'

    body = "".join(
        f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in rows
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="a">{body}</table:table>')


def write_xlsb(path, rows):
    """Write one sheet in the records of [MS-XLSB]."""

    def pack_record(kind, data=b""):
        return bytes([kind] if kind < 128 else [kind % 128 + 128, kind // 128]) + bytes(
            [len(data), *data]
        )

    def pack_text(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    dimensions = struct.pack("<4I", 0, len(rows) - 1, 0, len(rows[0]) - 1)
    sheet = pack_record(129) + pack_record(148, dimensions) + pack_record(145)
    for row_index, row in enumerate(rows):
        sheet += pack_record(0, struct.pack("<I13x", row_index))
        for column_index, value in enumerate(row):
            position = struct.pack("<I4x", column_index)
            if isinstance(value, str):
                sheet += pack_record(6, position + pack_text(value))
            else:
                sheet += pack_record(5, position + struct.pack("<d", value))
    entry = pack_record(156, bytes(8) + pack_text("worksheets/a.bin") + pack_text("a"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", format_relationships("officeDocument", ["xl/workbook.bin"]))
        archive.writestr(
            "xl/_rels/workbook.bin.rels", format_relationships("worksheet", ["worksheets/a.bin"])
        )
        archive.writestr("xl/workbook.bin", entry + pack_record(144) + pack_record(132))
        archive.writestr("xl/worksheets/a.bin", sheet + pack_record(146))


def write_xls(path, rows):
    """Write one sheet of 4 to 63 kB in the records of [MS-XLS], in a compound file of [MS-CFB]."""

    def pack_record(kind, layout, *values):
        return struct.pack(f"<2H{layout}", kind, struct.calcsize(f"<{layout}"), *values)

    def pack_entry(name, kind, child, start, size):
        fields = (name.encode("utf-16-le"), 2 * len(name) + 2, kind, -1, -1, child, start, size)
        return struct.pack("<64sHBx3i36xiQ", *fields)

    sheet_offset = 37
    stream = pack_record(0x809, "2H12x", 0x600, 5)
    stream += pack_record(0x85, "I2xBxs", sheet_offset, 1, b"a") + pack_record(0xA, "")
    stream += pack_record(0x809, "2H12x", 0x600, 16)
    for row_index, row in enumerate(rows):
        for column_index, value in enumerate(row):
            if isinstance(value, str):
                fields = (row_index, column_index, len(value), value.encode())
                stream += pack_record(0x204, f"2H2xHx{len(value)}s", *fields)
            else:
                stream += pack_record(0x203, "2H2xd", row_index, column_index, value)
    stream += pack_record(0xA, "")

    # Sector 0 is the allocation table, 1 is the directory, and the others hold the stream.
    sector_count = -(-len(stream) // 512)
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H10x9i", 0x3E, 3, 0xFFFE, 9, 6, 1, 1, 0, 4096, -2, 0, -2, 0, 0
    )
    table = np.array([-3, -2, *range(3, sector_count + 2), -2], "<i4").tobytes()
    directory = pack_entry("Root Entry", 5, 1, -2, 0) + pack_entry(
        "Workbook", 2, -1, 2, len(stream)
    )
    path.write_bytes(
        header.ljust(512, b"\xff")
        + table.ljust(512, b"\xff")
        + directory.ljust(512, b"\0")
        + stream.ljust(512 * sector_count, b"\0")
    )


LAYOUTS = {
    "numbered": lambda first, second: {
        "t1": first[0],
        "v1": first[1],
        "v2": second[1],
        "t2": second[0],
    },
    "rates": lambda first, second: {"v1": first[1], "v2": second[1], "fs2": 2000, "fs1": 1000},
    "structs": lambda first, second: {
        "control": {"t": first[0], "v": first[1]},
        "drug": {"t": second[0], "v": second[1]},
    },
    "nested structs": lambda first, second: {
        "cell": {"control": {"v": first[1], "fs": 1000}, "drug": {"v": second[1], "dt_ms": 0.5}}
    },
    "struct array": lambda first, second: {
        "data": np.array([tuple(first), tuple(second)], dtype=[("t", object), ("v", object)])
    },
    "cells": lambda first, second: {
        "t": make_cell_array(first[0], second[0]),
        "v": make_cell_array(first[1], second[1]),
    },
    "cells of matrices": lambda first, second: {"sweeps": make_cell_array(first.T, second.T)},
    "cell matrix": lambda first, second: {"data": make_cell_array(*first, *second).reshape(2, 2)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("second", [SECOND, FIRST * [[0.5], [0.9]]], ids=["shorter", "same length"])
def test_read_loads_every_sweep_of_mat_file(tmp_path, layout, second):
    savemat(tmp_path / "a.mat", LAYOUTS[layout](FIRST, second), do_compression=True)
    assert_sweeps(read(tmp_path / "a.mat"), FIRST, second)


def test_read_selects_fields_by_name_and_path(tmp_path):
    savemat(tmp_path / "a.mat", LAYOUTS["structs"](FIRST, SECOND))
    assert "control.v, 3 drug.v" in read(tmp_path / "a.mat").notes[0]
    assert_sweeps(read(tmp_path / "a.mat", column="v"), FIRST, SECOND)
    assert_sweeps(read(tmp_path / "a.mat", column="drug.v"), SECOND)


def test_read_gives_no_struct_the_current_of_another(tmp_path):
    current = np.where(TIME == 2, 500.0, 0)
    sweep = {"t": TIME, "v": FIRST[1]}
    savemat(tmp_path / "a.mat", {"control": sweep | {"i": current}, "drug": sweep})
    control, drug = read(tmp_path / "a.mat").sweeps
    assert (control.stimuli.tolist(), drug.current) == ([2], None)


def test_read_loads_mat73_variables_and_cells(tmp_path):
    write_mat73(tmp_path / "a.mat", {"t": [FIRST[0], SECOND[0]], "v": [FIRST[1], SECOND[1]]})
    assert_sweeps(read(tmp_path / "a.mat"), FIRST, SECOND)
    write_mat73(tmp_path / "b.mat", {"sweep10": SECOND[1], "sweep2": FIRST[1], "fs": 1000.0})
    assert_sweeps(read(tmp_path / "b.mat"), FIRST, SECOND * [[2], [1]])


@pytest.mark.filterwarnings("ignore")  # of the writer
@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_read_loads_matlab_table(tmp_path, version):
    import pandas as pd
    from matio import save_to_mat

    table = pd.DataFrame({"Time": FIRST[0], "Vm": FIRST[1]})
    save_to_mat(tmp_path / "a.mat", {"cell": table}, version=version)
    assert_sweeps(read(tmp_path / "a.mat"), FIRST)


def test_read_asks_which_of_unlike_arrays_is_voltage(tmp_path):
    np.savez(tmp_path / "a.npz", control=FIRST[1], drug=SECOND[1], fs=2000)
    with pytest.raises(InputError, match=r"0 control, 1 drug.*--column"):
        read(tmp_path / "a.npz")
    assert_sweeps(read(tmp_path / "a.npz", column="drug"), SECOND)


def test_read_notes_arrays_that_are_not_traces(tmp_path):
    others = {"v0": [-80, 1, 0], "stim_times": [0, 400, 800], "movie": np.ones((3, 4, 5))}
    np.savez(tmp_path / "a.npz", t=TIME, v=FIRST[1], **others)
    recording = read(tmp_path / "a.npz")
    assert_sweeps(recording, FIRST)
    assert all(name in " ".join(recording.notes) for name in others)


def test_read_loads_every_sheet_of_workbook(tmp_path):
    first_rows = FIRST.T.tolist()
    first_rows[0] += [None, "APD", 198.5]
    first_rows[7][1] = None
    header = ["Time\n(ms)", "Vm (mV)"]
    sheets = {
        "About": [["Rabbit atrium"]],
        "Control": [["Cell 3"], [], header, *first_rows, ["End"]],
        "Empty": [],
        "Drug": [header, *SECOND.T.tolist()],
    }
    write_workbook(tmp_path / "a.xlsx", sheets)
    recording = read(tmp_path / "a.xlsx")
    assert_sweeps(recording, np.delete(FIRST, 7, axis=1), SECOND)
    assert "'About' is left out" in recording.notes[0]
    assert_sweeps(read(tmp_path / "a.xlsx", column="Drug.Vm"), SECOND)


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        (".xlsm", lambda path, rows: write_workbook(path, {"a": rows})),
        (".xlsb", write_xlsb),
        (".xls", write_xls),
        (".ods", write_ods),
    ],
)
def test_read_loads_other_workbook_formats(tmp_path, suffix, write):
    path = tmp_path / f"a{suffix}"
    write(path, [["Time (s)", "Vm (V)"], *(FIRST.T / 1000).tolist()])
    recording = read(path)
    assert_sweeps(recording, FIRST)
    assert recording.notes == ()
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match=f"cannot be read as {suffix}"):
        read(path)


@pytest.mark.parametrize(
    "rows",
    [
        [[None, 0], *FIRST.T.tolist()],
        [["Vm (mV)"], *(row for value in FIRST[1] for row in ([None], [value]))],
        [["time,v"], *([f"{time},{value}"] for time, value in FIRST.T)],
    ],
    ids=["numbered header", "double-spaced column", "lines of text"],
)
def test_read_loads_sheet_as_its_text_export(tmp_path, rows):
    write_workbook(tmp_path / "a.xlsx", {"a": rows})
    assert_sweeps(read(tmp_path / "a.xlsx", dt=1), FIRST)


def test_read_keeps_time_across_error_cell_of_single_column(tmp_path):
    rows = FIRST[1, :, None].tolist()
    rows[7] = ["#N/A"]
    write_workbook(tmp_path / "a.xlsx", {"a": rows})
    assert_sweeps(read(tmp_path / "a.xlsx", dt=1), np.delete(FIRST, 7, axis=1))


def test_read_loads_prepared_table_from_every_sheet(tmp_path):
    sheets = {
        f"CL{cycle_length}": [
            ["cycle_length", "time", "u"],
            [cycle_length, 1, 0.5],
            [cycle_length, 500, 0.1],
        ]
        for cycle_length in (400, 200)
    }
    write_workbook(tmp_path / "a.xlsx", sheets)
    sweeps = read(tmp_path / "a.xlsx").sweeps
    assert [sweep.protocol for sweep in sweeps] == [Pacing(400, 2), Pacing(200, 3)]


WRITERS = {
    "compressed.mat": lambda path, trace: savemat(path, {"v": trace}, do_compression=True),
    "struct.mat": lambda path, trace: savemat(path, {"a": {"v": trace}}, do_compression=True),
    "hdf5.mat": lambda path, trace: write_mat73(path, {"v": [trace]}),
    "a.npz": lambda path, trace: np.savez_compressed(path, v=trace),
    "a.xlsx": lambda path, trace: write_workbook(path, {"a": trace[:, None].tolist()}),
    "a.npy": np.save,
    "column.txt": np.savetxt,
    "row.txt": lambda path, trace: np.savetxt(path, [trace]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_read_rejects_trace_over_sample_limit(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_SWEEP_SAMPLES", FIRST[1].size)
    WRITERS[name](tmp_path / name, FIRST[1])
    assert_sweeps(read(tmp_path / name, dt=1), FIRST)
    WRITERS[name](tmp_path / name, np.append(FIRST[1], -80))
    with pytest.raises(InputError, match="401 samples, over the limit of 400"):
        read(tmp_path / name, dt=1)


@pytest.mark.parametrize("name", list(WRITERS)[:5])
def test_read_rejects_file_that_decompresses_over_limit(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 20_000)
    WRITERS[name](tmp_path / name, np.zeros(4000))
    with pytest.raises(InputError, match="decompresses"):
        read(tmp_path / name, dt=1)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_read_rejects_long_text_before_parsing_it(tmp_path, monkeypatch, newline):
    monkeypatch.setattr(limits, "MAX_SWEEP_SAMPLES", 1000)
    (tmp_path / "a.txt").write_text(f"text{newline}" * 5000, newline="")
    with pytest.raises(InputError, match="more lines than the limit of 1,000"):
        read(tmp_path / "a.txt")


@pytest.mark.parametrize("separator", [",", "\t", "  "])
def test_read_rejects_long_text_row_before_parsing_it(tmp_path, monkeypatch, separator):
    monkeypatch.setattr(limits, "MAX_SWEEP_SAMPLES", 1000)
    monkeypatch.setattr(limits, "CHUNK_BYTES", 512)
    path = tmp_path / "a.txt"
    path.write_text(f"title\n{f'-80{separator}' * 5000}\n")
    with pytest.raises(InputError, match="more cells in a line than the limit of 1,000"):
        read(path)
    np.savetxt(path, [FIRST[1]] * 12, delimiter=separator)
    assert_sweeps(read(path, dt=1), *[FIRST] * 12)


@pytest.mark.parametrize("is_compressed", [True, False])
@pytest.mark.parametrize(
    "nest",
    [
        lambda trace: trace,
        lambda trace: {"name": "cell 3", "fs": 1000, "empty": [], "inner": {"t": TIME, "v": trace}},
        lambda trace: make_cell_array(np.zeros((2, 3, 4), np.int8), {"v": trace}),
    ],
    ids=["variable", "struct", "cell"],
)
def test_read_rejects_long_mat_array_from_its_header(tmp_path, monkeypatch, nest, is_compressed):
    monkeypatch.setattr(limits, "MAX_SWEEP_SAMPLES", 1000)
    path = tmp_path / "a.mat"
    trace = np.random.default_rng(0).normal(size=5000)
    savemat(path, {"a": nest(trace)}, do_compression=is_compressed)
    path.write_bytes(path.read_bytes()[:-30_000])  # its samples cannot be loaded
    with pytest.raises(InputError, match="5,000 samples"):
        read(path)
