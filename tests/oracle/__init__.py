"""A second opinion on the engine: the rules in docs/, worked out from scratch in plain Python.

It shares the model's data with the engine and none of its logic, not even the model's own matching methods.
`plans.Audit` is the way in.
"""

FOR_NOBODY = ("GangIncomplete", "OutOfTime")  # the reasons for an eviction that has no preemptor


class AuditError(AssertionError):
    """A plan breaks a rule."""


def require(holds: object, problem: str) -> None:
    if not holds:
        raise AuditError(problem)
