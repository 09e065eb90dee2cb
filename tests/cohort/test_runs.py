import shutil

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import cardiax as cx
from cardiax.cli import main
from cardiax.cohort import store
from cardiax.inference.driver import Run
from cardiax.inference.identity import derive_seed


@pytest.fixture
def copied_directory(linear_cells, reference_cohort, tmp_path):
    """A copy of the cells and of their output directory, `out`."""
    return shutil.copytree(linear_cells.directory, tmp_path / "moved")


@pytest.fixture
def rerun_cohort(linear, copied_directory):
    def fit_copy(**options):
        output_directory = copied_directory / "out"
        return linear.fit_cohort(copied_directory, out=output_directory, workers=0, **options)

    return fit_copy


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_fit_cohort_matches_exact_posteriors(linear_cells, reference_cohort):
    assert reference_cohort.ok
    assert list(reference_cohort) == ["=1+1", "c2", "c10"]
    for name, (mean, sd) in linear_cells.exact_moments.items():
        row = reference_cohort.table.loc[name]
        estimates = np.array([row.slope_lower, row.slope_mean, row.slope_upper])
        np.testing.assert_allclose((estimates - mean) / sd, [-1.96, 0, 1.96], atol=0.3)
        assert row.slope_sd == pytest.approx(sd, rel=0.1)
    assert reference_cohort.table["seed"].is_unique


def test_cell_posterior_equals_single_fit_with_its_seed(linear, linear_cells, reference_cohort):
    recording = cx.read(linear_cells.paths["c10"])
    problem = cx.Problem(linear.model, recording, {"sigma": linear.noise_sd})
    expected = cx.fit(problem, seed=reference_cohort.table.at["c10", "seed"])
    stored = reference_cohort["c10"]
    np.testing.assert_array_equal(stored["slope"], expected["slope"])
    assert stored.model is linear.model


@pytest.mark.slow
def test_table_keeps_parameters_apart_from_statistics(linear, tmp_path):
    names = ["status", "seed", "ess", "message", "ess_mean"]
    model = cx.Model(
        lambda y, p, current: {"x": sum(getattr(p, name) for name in names) / 15},
        initial={"x": 0.0},
        params=dict.fromkeys(names, 3.0),
        priors={name: {"normal": [index + 1, 0.01]} for index, name in enumerate(names)},
        step=1.0,
    )
    linear.write_cell(tmp_path / "cells" / "a.csv")
    arguments = {"model": model, "out": tmp_path / "out", "workers": 0}
    cohort = linear.fit_cohort(tmp_path / "cells", **arguments)

    row = cohort.table.loc["a"]
    assert cohort.table.columns.is_unique
    assert row["status"] == "ok"
    assert row["message"] == ""
    assert row["seed"] == cohort["a"].info["seed"]
    assert row["ess"] == pytest.approx(min(cohort["a"].ess.values()))
    for index, name in enumerate(names):
        assert row[f"{name}_mean"] == pytest.approx(index + 1, abs=0.02)
    assert "1 ok" in repr(cohort)

    restored = linear.fit_cohort(tmp_path / "cells", **arguments)
    assert restored.fitted == ()
    pd.testing.assert_frame_equal(restored.table, cohort.table, check_exact=True)


def test_cell_names_are_not_parsed_as_formulas(reference_cohort):
    table = reference_cohort.table
    written = pd.read_csv(reference_cohort.folder / "cohort.csv")
    assert list(written["cell"]) == ["'=1+1", "c2", "c10"]

    figure = cx.plots.cohort.estimates(table.rename(index={"c2": r"$\x^$"}))
    figure.canvas.draw()
    ax = figure.axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["=1+1", r"$\x^$", "c10"]
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), table["slope_mean"])
    plt.close(figure)


def test_rerun_fits_only_missing_or_changed_cells(
    linear, reference_cohort, copied_directory, rerun_cohort
):
    unchanged = rerun_cohort()
    assert unchanged.fitted == ()
    pd.testing.assert_frame_equal(unchanged.table, reference_cohort.table, check_exact=True)

    linear.write_cell(copied_directory / "c10.csv", slope=-1)
    (copied_directory / "out/fits/c2/posterior.nc").write_bytes(b"damaged")
    (copied_directory / "=1+1.csv").unlink()
    (copied_directory / "bad.csv").write_text("no numbers")
    with pytest.warns(cx.FitWarning, match="not ok: bad"):
        changed = rerun_cohort()
    assert changed.fitted == ("c2", "c10")
    assert dict(changed.table["status"]) == {"bad": "error", "c2": "ok", "c10": "ok"}
    assert changed.table.loc["c2"].equals(unchanged.table.loc["c2"])
    assert changed.table.at["c10", "slope_mean"] == pytest.approx(-1, abs=0.05)
    assert len(list(copied_directory.glob("out/fits/*/posterior.nc"))) == 3
    assert "no longer in the cohort" in repr(changed)
    with pytest.raises(cx.InputError, match="no rows of numbers"):
        changed["bad"]


@pytest.mark.parametrize("option", [{"max_seconds": 0.01}, {"seed": 1}, {"sigma": 0.2}])
def test_rerun_with_other_settings_keeps_passing_fits(copied_directory, rerun_cohort, option):
    expected = read_all_files(copied_directory)
    with pytest.raises(cx.InputError, match=r"passing fits.*=1\+1, c2, c10.*--overwrite"):
        rerun_cohort(**option)
    assert read_all_files(copied_directory) == expected


def test_rerun_with_overwrite_replaces_passing_fit(reference_cohort, rerun_cohort):
    with pytest.warns(cx.FitWarning, match="not ok"):
        cohort = rerun_cohort(seed=1, pattern="c10*", max_simulations=1, overwrite=True)
    assert cohort.fitted == ("c10",)
    assert cohort.table.at["c10", "status"] == "failed"
    assert cohort.table.at["c10", "seed"] != reference_cohort.table.at["c10", "seed"]
    assert rerun_cohort(pattern="c10*").ok  # A failed fit is replaced without `overwrite`.


def test_interrupted_overwrite_keeps_table_and_remaining_fits(
    copied_directory, rerun_cohort, monkeypatch
):
    original_step = Run._take_step

    def interrupt_second_cell(run):
        if run.seed == derive_seed("c2", 1):
            raise KeyboardInterrupt
        original_step(run)

    before = read_all_files(copied_directory)
    monkeypatch.setattr(Run, "_take_step", interrupt_second_cell)
    with pytest.raises(KeyboardInterrupt):
        rerun_cohort(seed=1, overwrite=True)
    after = read_all_files(copied_directory)
    assert after.keys() == before.keys()
    changed_directories = {path.parent for path in after if after[path] != before[path]}
    assert changed_directories == {store.get_cell_directory(copied_directory / "out", "=1+1")}


def test_fit_cohort_refuses_locked_directory(copied_directory, rerun_cohort):
    with (
        store.lock_cohort_directory(copied_directory / "out"),
        pytest.raises(cx.InputError, match="Another run is writing"),
    ):
        rerun_cohort()
    assert rerun_cohort().ok


def test_rerun_with_invalid_option_changes_no_file(copied_directory, rerun_cohort):
    expected = read_all_files(copied_directory)
    with pytest.raises(cx.InputError, match=r"No cell could be fitted.*Unknown noise"):
        rerun_cohort(noise="pink", overwrite=True)
    assert read_all_files(copied_directory) == expected


def test_interrupt_keeps_finished_cells_and_discards_partial_fit(
    reference_cohort, copied_directory, rerun_cohort, monkeypatch
):
    original_step = Run._take_step

    def interrupt_last_cell(run):
        if run.seed == reference_cohort.table.at["c10", "seed"] and run.progress.stage_index == 1:
            raise KeyboardInterrupt
        original_step(run)

    for name in ("c2", "c10"):
        shutil.rmtree(copied_directory / "out" / "fits" / name)
    with monkeypatch.context() as patch, pytest.warns(cx.FitWarning):
        patch.setattr(Run, "_take_step", interrupt_last_cell)
        assert list(rerun_cohort().table["status"]) == ["ok", "ok", "unfinished"]
    resumed = rerun_cohort()
    assert resumed.fitted == ("c10",)
    pd.testing.assert_frame_equal(resumed.table, reference_cohort.table, check_exact=True)


def test_cohort_command_exit_status_reflects_cells(linear, copied_directory, monkeypatch):
    monkeypatch.setattr("cardiax.cli.cohort.resolve_model", lambda _: linear.model)
    priors_path = copied_directory / "priors.toml"
    priors_path.write_text(f"sigma = {linear.noise_sd}")

    def invoke_cohort(*options):
        arguments = ["cohort", copied_directory, "--model", "line", "--priors", priors_path]
        arguments += ["--out", copied_directory / "out", "--workers", 0, *options]
        return CliRunner().invoke(main, list(map(str, arguments)))

    result = invoke_cohort()
    assert result.exit_code == 0
    assert "3 cells, 0 of them in this run" in result.output

    (copied_directory / "empty.csv").touch()
    result = invoke_cohort()
    assert result.exit_code == 3
    assert "ERROR empty: empty.csv: The file is empty" in result.output

    assert "--overwrite" in invoke_cohort("--draws", 1).output
    result = invoke_cohort("--draws", 1, "--overwrite")
    assert result.exit_code == 2
    assert "No cell could be fitted" in result.output
