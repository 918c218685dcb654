"""Which of the nodes that fit is best: the pod's own preferences first, then packing."""

from gangline.engine.rules import Rule
from gangline.engine.scores.preferences import PreferredNodes, PreferredPods, Rejections, SoftSpread, SoftTaints

PREFERENCES: tuple[type[Rule], ...] = (Rejections, SoftTaints, PreferredNodes, PreferredPods, SoftSpread)
