"""Queries for the F and t distributions."""

from sqlml.plans.plan import Plan, Query


def compute_f_tail(plan: Plan, tests: Query, keys: str) -> Query:
    """Return `keys` and the p-value `tail`, for `tests` of (d1, d2, z), where z is ln F."""
    return plan.render_query("common/compute_f_tail", tests=tests, keys=keys)


def compute_critical_t(plan: Plan, degrees_of_freedom: Query | str, confidence: float) -> Query:
    """Return (d2, critical_t) for each value in the column d2 of `degrees_of_freedom`."""
    unconverged = plan.render_query("common/select_unconverged_estimates")
    return plan.render_query(
        "common/compute_critical_t",
        degrees_of_freedom=degrees_of_freedom,
        tails=compute_f_tail(plan, unconverged, "d2, step"),
        confidence=confidence,
    )
