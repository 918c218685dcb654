"""Which of the nodes that fit is best: the pod's own preferences first, then packing."""

from gangline.engine.rules import Rule
from gangline.engine.scores.preferences import PreferredNodes, PreferredPods, SoftSpread, SoftTaints

PREFERENCES: tuple[type[Rule], ...] = (SoftTaints, PreferredNodes, PreferredPods, SoftSpread)
