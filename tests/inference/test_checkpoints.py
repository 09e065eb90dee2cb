"""What a checkpoint must match, and how `hybrid` shares one checkpoint and one budget."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cardiax as cx
from cardiax.checks import Status
from cardiax.inference import methods, plan
from cardiax.inference.abc_plan import build_abc_plan
from cardiax.inference.checkpoint import Checkpoint, open_checkpoint
from cardiax.inference.driver import Run
from cardiax.inference.samplers.abc_smc import AbcSmc
from cardiax.inference.samplers.ensemble_mcmc import EnsembleMcmc

pytestmark = pytest.mark.filterwarnings("ignore::cardiax.FitWarning")


def build_abc_arguments(line, slope_table=None, distance_floor=0.0, summary_floor=-1e9):
    """New functions, of which each argument changes nothing at the median of the priors."""
    table = np.ones(500) if slope_table is None else slope_table

    def compute_derivatives(y, p, current):
        return {"x": p.slope * jnp.interp(p.slope, np.linspace(-3, 3, 500), table)}

    return {
        "problem": cx.Problem(replace(line.model, field=compute_derivatives), line.data),
        "distance": lambda simulated, observed: jnp.maximum(
            abs(simulated - observed).max(), distance_floor
        ),
        "summaries": lambda time, voltage: jnp.maximum(voltage, summary_floor),
        "search": False,
    }


def test_checkpoint_accepts_only_same_user_code(line, tmp_path):
    options = {"checkpoint": tmp_path / "checkpoint", "max_simulations": 1}
    cx.abc_smc(**build_abc_arguments(line), **options)
    changed_table = np.where(np.arange(500) < 280, 1, 0.5)
    for change in ({"slope_table": changed_table}, {"distance_floor": 1}, {"summary_floor": -5.0}):
        with pytest.raises(cx.InputError, match="other code in its model, distance or summaries"):
            cx.abc_smc(**build_abc_arguments(line, **change), **options)
    assert cx.abc_smc(**build_abc_arguments(line), **options).status is Status.BUDGET_EXHAUSTED


def test_checkpoint_rejects_every_damaged_byte(tmp_path):
    path = tmp_path / "checkpoint.npz"
    with open_checkpoint(path) as checkpoint:
        checkpoint.update_run("digest", {"state": np.arange(3.0)})
    with open_checkpoint(path) as checkpoint:
        np.testing.assert_array_equal(checkpoint.start_run("digest")["state"], [0, 1, 2])
    content = path.read_bytes()
    for index, value in enumerate(content):
        for damaged in (
            content[:index],
            content[:index] + bytes([value ^ 1]) + content[index + 1 :],
        ):
            path.write_bytes(damaged)
            with pytest.raises(cx.InputError, match=r"checkpoint\.npz is damaged"):
                Checkpoint(path, overwrite=False)


def test_checkpoint_in_use_is_refused(line, tmp_path):
    path = tmp_path / "checkpoint"
    with open_checkpoint(path), pytest.raises(cx.InputError, match="Another fit is using"):
        cx.fit(line.problem, checkpoint=path)


class StepLog:
    """Lists the sampler of each step, and interrupts before step number `limit`."""

    def __init__(self, monkeypatch):
        self.reset()
        take_step = Run._take_step

        def take_logged_step(run):
            if len(self.samplers) == self.limit:
                raise KeyboardInterrupt
            take_step(run)
            self.samplers.append(type(run.sampler))

        monkeypatch.setattr(Run, "_take_step", take_logged_step)

    def reset(self, limit=None):
        self.samplers = []
        self.limit = limit


@pytest.fixture
def hybrid_without_nuts(monkeypatch):
    """`hybrid`, with the ensemble in place of NUTS, which takes long to compile."""
    monkeypatch.setattr(
        methods, "nuts", lambda problem, draws, **options: cx.fit(problem, **options)
    )
    return cx.hybrid


@pytest.mark.slow
def test_hybrid_resumes_in_either_stage(line, hybrid_without_nuts, monkeypatch, tmp_path):
    path = tmp_path / "checkpoint"
    log = StepLog(monkeypatch)
    expected = hybrid_without_nuts(line.problem)
    samplers = log.samplers
    for sampler in (AbcSmc, EnsembleMcmc):
        limit = samplers.index(sampler) + 1
        log.reset(limit)
        assert hybrid_without_nuts(line.problem, checkpoint=path).status is Status.INTERRUPTED
        log.reset()
        resumed = hybrid_without_nuts(line.problem, checkpoint=path)
        assert log.samplers == samplers[limit:]
        np.testing.assert_array_equal(resumed["slope"], expected["slope"])
        assert list(tmp_path.iterdir()) == []


def test_hybrid_shares_one_budget(line, monkeypatch):
    abc_count = cx.abc_smc(line.problem).info["simulations"]
    second_stage_options = {}

    def record_options(problem, draws, **options):
        second_stage_options.update(options)
        return cx.fit(problem, **options)

    monkeypatch.setattr(methods, "nuts", record_options)
    posterior = cx.hybrid(line.problem, max_simulations=abc_count + 1, max_seconds=1e6)
    assert posterior.status is Status.BUDGET_EXHAUSTED
    assert second_stage_options["max_simulations"] == 1
    assert second_stage_options["max_seconds"] < 1e6


def test_every_stage_uses_requested_device(line, monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda platform=None: [platform])
    abc_plan = build_abc_plan(line.problem, 100, None, None, None, search=True)
    assert [stage.device for stage in plan._build_stages(abc_plan, "gpu")] == ["gpu"] * 3
