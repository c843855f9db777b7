"""Stated limits, checked before the memory or time is spent."""

from probreg.support.errors import ProbregError

FORMULA_CHARACTERS = 50_000
FORMULA_NESTING = 30
EXPRESSION_TOKENS = 400
FORMULA_TERMS = 100_000
BASIS_COLUMNS = 100
POLYNOMIAL_DEGREE = 25
FACTOR_LEVELS = 5_000
GROUP_LEVELS = 1_000_000
VARYING_COLUMNS = 20
VARIANCE_PARAMETERS = 250
SIGMA_COLUMNS = 60
CROSSED_EFFECTS = 8_000
ROWS_SAMPLED_WITH_EFFECTS = 1_000_000
DESIGN_COLUMNS = 100_000
MAGNITUDE = 1e60
CHAINS = 256
SCENARIOS = 10_000

# Counts of float64 numbers: 250 million take 2 GB.
REDUCED_CELLS = 100_000_000
DENSE_CELLS = 250_000_000
LAPLACE_CELLS = 50_000_000
DRAW_CELLS = 250_000_000
IDATA_CELLS = 25_000_000


def require(count: float, limit: float, what: str, way_out: str) -> None:
    """Refuse a count of `what` that is past its limit."""
    if count > limit:
        raise ProbregError(f"Too many {what}: {count:,.0f}, and the limit is {limit:,}. {way_out}")
