"""Every benchmark. To add one, add an entry to `CASES`."""

from functools import partial

from benchmarks import tables
from benchmarks.case import Case, Contender, Target
from benchmarks.targets import ceiling, cost_ratio, ess_ratio, extra_memory_ratio, speed_ratio

SAMPLE = Contender("probreg", "with_probreg.sample")
MLE = Contender("probreg", "with_probreg.mle")
REPORT = Contender("probreg", "with_probreg.report")
SAMPLERS = (
    SAMPLE,
    Contender("NumPyro", "with_numpyro.sample"),
    Contender("Bambi + nutpie", "with_bambi.sample", in_peer_environment=True),
)
LMER = Contender("lme4", "with_r.lmer")
RSTANARM = Contender("rstanarm", "with_r.rstanarm")
WITH_R = (*SAMPLERS, RSTANARM)
GROUP_SAMPLERS = (SAMPLE, SAMPLERS[2], RSTANARM)
INSTEVAL = (partial(tables.from_r, "lme4", "InstEval"), "y ~ service + (1|s) + (1|d) + (1|dept)")
KIDIQ = (partial(tables.bundled, "kidiq"), "kid_score ~ mom_hs * mom_iq")


def sum_of_columns(p: int) -> str:
    """Spelt out, since the peers' formulas have no `.`."""
    return "y ~ " + " + ".join(f"x{j}" for j in range(p))


def generated(
    title: str,
    n: int,
    p: int,
    contenders: tuple[Contender, ...],
    *targets: Target,
    nonzero: int | None = None,
    prior: str | None = None,
    family: str = "gaussian",
) -> Case:
    """A case on simulated data, whose noise has heavy tails unless the family is Gaussian."""
    table = partial(tables.simulated, n, p, nonzero or p, heavy_tails=family != "gaussian")
    formula = sum_of_columns(p) if len(contenders) > 1 else "y ~ ."
    title = f"{title}, {n:,}×{p:,}" + (f", {nonzero} nonzero" if nonzero else "")
    return Case(title, table, formula, contenders, targets, prior, family)


MANY_GROUPS = (partial(tables.grouped, 1_000_000, 10, 20_000), f"{sum_of_columns(10)} + (x0 | g)")
SERIAL = (partial(tables.serial, 1_000_000, 10), sum_of_columns(10))
BINARY = (partial(tables.binary, 100_000, 20), sum_of_columns(20))
VERBAGG = (tables.verbal_aggression, "y ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)")
logistic = partial(Case, family="bernoulli")

CASES = {
    "small": Case("kidiq interaction, 434×3", *KIDIQ, WITH_R, (ess_ratio(25),)),
    "correlated": Case(
        "Diamonds, 5,000×24", tables.diamonds, sum_of_columns(24), WITH_R, (ess_ratio(1500),)
    ),
    "tall": generated("Default prior", 100_000, 20, WITH_R, ess_ratio(1000)),
    "lasso-diabetes": Case(
        "Lasso(), diabetes, 442×10",
        partial(tables.bundled, "diabetes"),
        "target ~ age + sex + bmi + bp + s1 + s2 + s3 + s4 + s5 + s6",
        SAMPLERS,
        (ess_ratio(80),),
        prior="Lasso",
    ),
    "lasso": generated("Lasso()", 1000, 100, SAMPLERS, ess_ratio(25), nonzero=10, prior="Lasso"),
    "lasso-small": generated("Lasso()", 700, 14, SAMPLERS, ess_ratio(40), nonzero=4, prior="Lasso"),
    "horseshoe": generated(
        "Horseshoe()",
        100,
        500,
        SAMPLERS,
        ess_ratio(60),
        ceiling("largest R-hat", "r_hat", 1.01),
        nonzero=8,
        prior="Horseshoe",
    ),
    "student-t": generated("Student-t", 20_000, 20, SAMPLERS, ess_ratio(20), family="student_t"),
    "student-t-small": generated(
        "Student-t", 6000, 12, SAMPLERS, ess_ratio(10), family="student_t"
    ),
    "sleepstudy": Case(
        "sleepstudy, varying slopes",
        partial(tables.bundled, "sleepstudy"),
        "Reaction ~ Days + (Days | Subject)",
        GROUP_SAMPLERS,
        (ess_ratio(50),),
    ),
    "radon": Case(
        "radon, varying intercepts",
        tables.radon,
        "log_radon ~ basement + uranium + (1 | county)",
        GROUP_SAMPLERS,
        (ess_ratio(50),),
    ),
    "crossed-mle": Case("InstEval, REML", *INSTEVAL, (MLE, LMER), (speed_ratio(2),)),
    "crossed": Case(
        "InstEval, 4,000 draws against a point fit", *INSTEVAL, (SAMPLE, LMER), (speed_ratio(1),)
    ),
    "groups-mle": Case(
        "1,000,000×10 in 20,000 groups, REML",
        *MANY_GROUPS,
        (MLE, Contender("mixedlm-rs", "with_mixedlm.reml", in_peer_environment=True)),
        (speed_ratio(2),),
    ),
    "groups": Case(
        "1,000,000×10 in 20,000 groups, 4,000 draws against a point fit",
        *MANY_GROUPS,
        (SAMPLE, LMER),
        (speed_ratio(4), ceiling("peak memory, MB", "peak_memory", 1500)),
    ),
    "sigma": Case(
        "A formula for sigma, 20,000×10",
        partial(tables.uneven, 20_000, 10),
        sum_of_columns(10),
        SAMPLERS,
        (ess_ratio(15),),
        sigma="~ x0 + x1",
    ),
    "ar1-mle": Case(
        "AR(1), 1,000,000×10, REML",
        *SERIAL,
        (MLE, Contender("probreg, no correlation", "with_probreg.plain_mle")),
        (cost_ratio(),),
        time="t",
    ),
    "ar1": Case(
        "AR(1), 1,000,000×10, 4,000 draws",
        *SERIAL,
        (SAMPLE, Contender("probreg, no correlation", "with_probreg.plain_sample")),
        (cost_ratio(),),
        time="t",
    ),
    "wells": logistic(
        "wells, logistic, 3,020×4",
        tables.wells,
        "y ~ distance + arsenic + education + association",
        WITH_R,
        (ess_ratio(3),),
    ),
    "logistic": logistic("Logistic, 100,000×20", *BINARY, WITH_R, (ess_ratio(30),)),
    "logistic-mle": logistic(
        "Logistic, 100,000×20, MLE",
        *BINARY,
        (
            MLE,
            Contender("R's glm", "with_r.glm"),
            Contender("statsmodels Logit", "with_statsmodels.logit"),
        ),
        (speed_ratio(2),),
    ),
    "contraception": logistic(
        "Contraception, logistic, varying intercepts",
        tables.contraception,
        "y ~ age + urban + livch + (1 | district)",
        GROUP_SAMPLERS,
        (ess_ratio(6),),
    ),
    "verbagg": logistic("VerbAgg, logistic, crossed", *VERBAGG, GROUP_SAMPLERS, (ess_ratio(10),)),
    "verbagg-mle": logistic(
        "VerbAgg, logistic, crossed, MLE",
        *VERBAGG,
        (MLE, Contender("lme4", "with_r.glmer")),
        (speed_ratio(2),),
    ),
    "million": generated(
        "4,000 draws against a point fit",
        1_000_000,
        50,
        (SAMPLE, Contender("statsmodels OLS", "with_statsmodels.ols")),
        speed_ratio(20),
        extra_memory_ratio(1.5),
    ),
    "million-limit": generated(
        "4,000 draws against one XᵀX",
        1_000_000,
        50,
        (SAMPLE, Contender("NumPy's XᵀX", "with_numpy.cross_products")),
        cost_ratio(3),
    ),
    "lad": generated(
        "Least absolute deviations",
        100_000,
        20,
        (MLE, Contender("statsmodels QuantReg", "with_statsmodels.median_regression")),
        speed_ratio(),
        family="laplace",
    ),
    "lad-million": generated("Least absolute deviations", 1_000_000, 20, (MLE,), family="laplace"),
    **{
        f"{prior.lower()}-{shape}": generated(
            f"{prior}()", n, p, (SAMPLE,), nonzero=10, prior=prior
        )
        for shape, n, p in (("wide", 200, 5000), ("tall", 100_000, 200))
        for prior in ("Ridge", "Lasso", "Horseshoe")
    },
    "horseshoe-spectra": Case(
        "Horseshoe(), spectra of meat, 80×100",
        tables.spectra,
        "y ~ .",
        (SAMPLE,),
        prior="Horseshoe",
    ),
    "report": Case("Report of two fits, kidiq", *KIDIQ, (REPORT,)),
    "report-million": generated("Report of two fits", 1_000_000, 20, (REPORT,)),
    "predict": generated(
        "Posterior prediction with intervals",
        1_000_000,
        20,
        (Contender("probreg", "with_probreg.predict"),),
        ceiling("peak memory, MB", "peak_memory", 1000),
    ),
    "start": Case(
        "From starting Python to a printed fit, mtcars",
        partial(tables.bundled, "mtcars"),
        "mpg ~ wt + hp",
        (
            Contender("probreg", "commands.probreg_script"),
            Contender("statsmodels OLS", "commands.statsmodels_script"),
        ),
        (speed_ratio(1.3),),
    ),
    "command": Case(
        "A whole program on kidiq.csv",
        *KIDIQ,
        (
            Contender("probreg", "commands.probreg_fit"),
            Contender("NumPyro", "commands.numpyro_script"),
            Contender("Bambi + nutpie", "commands.bambi_script", in_peer_environment=True),
        ),
        (speed_ratio(),),
    ),
}
