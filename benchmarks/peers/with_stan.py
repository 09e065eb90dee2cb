"""Stan's NUTS on the published Euler schedule, with a dense metric, started at the true values."""

import tempfile
from pathlib import Path

import numpy as np
from cmdstanpy import CmdStanModel

from peers.common import (
    DERIVATIVES,
    RELATIVE_PRIOR_SD,
    SIGMA_PRIOR_SCALE,
    TRUE_SIGMA,
    PublishedProblem,
    get_cpu_seconds,
    summarize_draws,
)


def generate_program(published):
    step_count = len(published.schedule["step"])
    names = published.parameter_names
    declarations = " ".join(f"real {name} = p[{i}];" for i, name in enumerate(names, 1))
    euler_step = published.generate_euler_step("real", "inv_logit(100 * ({}))", index_base=1)
    return f"""
        data {{
            array[{step_count}] real {", ".join(published.schedule)};
            vector[{len(published.observed)}] observed;
            vector[{len(names)}] center;
        }}
        parameters {{
            vector<lower=0>[{len(names)}] p;
            real<lower=0> sigma;
        }}
        model {{
            {declarations}
            real {", ".join(DERIVATIVES[published.model_key])};
            vector[size(observed)] out;
            int n = 0;
            for (i in 1:{step_count}) {{ {euler_step} }}
            // The center is 5 SD from 0, so the folded normal equals the normal.
            p ~ normal(center, {RELATIVE_PRIOR_SD} * center);
            sigma ~ normal(0, {SIGMA_PRIOR_SCALE});
            observed ~ normal(out, sigma);
        }}"""


def time_nuts(model_key):
    """Time one chain and its mean gradient, excluding compilation.

    Args:
        model_key: "ms" or "fk".
    """
    published = PublishedProblem(model_key)
    names = [*published.parameter_names, "sigma"]
    data = published.schedule | {"observed": published.observed, "center": published.prior_centers}
    with tempfile.TemporaryDirectory() as directory:
        source_path = Path(directory) / "cell.stan"
        source_path.write_text(generate_program(published))
        model = CmdStanModel(
            stan_file=source_path,
            stanc_options={"O1": True},
            cpp_options={"STAN_NO_RANGE_CHECKS": True, "STAN_CPP_OPTIMS": False},
        )
        start_time = get_cpu_seconds()
        result = model.sample(
            data,
            inits={"p": published.prior_centers, "sigma": TRUE_SIGMA},
            chains=1,
            seed=0,
            iter_warmup=500,
            iter_sampling=1000,
            metric="dense_e",
            inv_metric=RELATIVE_PRIOR_SD**2 * np.eye(len(names)),
            save_warmup=True,
            show_progress=False,
        )
        seconds = get_cpu_seconds() - start_time
    draws = np.column_stack([result.stan_variable("p"), result.stan_variable("sigma")])
    gradient_count = result.draws_pd(inc_warmup=True)["n_leapfrog__"].sum()
    return summarize_draws(names, draws, seconds) | {"gradient": seconds / gradient_count}


TASKS = {"nuts": time_nuts}
