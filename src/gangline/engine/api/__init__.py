"""The engine's only door. Nothing outside `gangline.engine` imports any other part of it.

`engine` has the `Engine`, and `lookups` its read-only questions. `settle` carries plans out on the engine's own
state. `reports`, `listings` and `ignored_fields` describe the cluster, and `verify` checks a long-lived engine against
a new one. For `diff`, `what_if` rewrites the objects and `comparison` sets two plans side by side.

Example, with one node of 8 GPUs and a waiting gang of two pods of 4:

    engine = Engine(Settings(), [node, *pods])
    plan = engine.schedule(now)    # two binds; the engine is unchanged
    engine.assume(plan, now)       # now both pods are on the node
    engine.schedule(now).binds     # none
"""

from gangline.engine.api.comparison import broken_gangs, compare
from gangline.engine.api.ended_runs import EndedRuns
from gangline.engine.api.engine import Engine, Reasons
from gangline.engine.api.settle import MAX_PASSES
from gangline.engine.api.what_if import WITHOUT, copies_of, drained, is_drained
from gangline.engine.cluster.rests import REJECTIONS_MATTER_FOR
from gangline.engine.pending.budget import Allowance, PassBudget
from gangline.engine.plugins.devices.selectors import verdicts_of

__all__ = [
    "MAX_PASSES",
    "REJECTIONS_MATTER_FOR",
    "WITHOUT",
    "Allowance",
    "EndedRuns",
    "Engine",
    "PassBudget",
    "Reasons",
    "broken_gangs",
    "compare",
    "copies_of",
    "drained",
    "is_drained",
    "verdicts_of",
]
