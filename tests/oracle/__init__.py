"""A second opinion on the engine: the same rules, recomputed from scratch in plain, slow Python.

It shares the model's data with the engine and none of its logic, not even the model's own matching methods.
"""


class AuditError(AssertionError):
    pass
