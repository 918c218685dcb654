"""What a gang earns by waiting: a larger loss budget, the end of its queue's patience, and that of `budgetGrace`."""

import math

from gangline.engine.quota.tree import QuotaNode
from gangline.model.settings import Settings

_HEAD_START = 600  # seconds that count as waited from the first, so that victims which have just begun can go at once
# The loss budget grows all the time, and so do the losses. These keep that from asking for a pass every moment.
_LEAST_PAUSE, _PAUSE_PER_SECOND_WAITED = 60, 0.1


class Wait:
    """How long one gang has waited. Whatever refuses it for want of a longer wait says so here."""

    def __init__(self, since: float, now: float, leaf: QuotaNode, settings: Settings) -> None:
        self._since, self._now = min(since, now), now
        patience = settings.reclaim_patience if leaf.patience is None else leaf.patience
        self.patience_ends, self.budget_grace_ends = self._since + patience, self._since + settings.budget_grace
        self.is_patient = self.patience_ends > now  # then the loss budget holds within its quota too
        self.has_mattered = False
        self.helps_at = math.inf  # no longer wait that ends before this could change a refusal
        self.retry_at = math.inf  # no sooner than that

    def loss_budget(self, gpus: int) -> float:
        """The GPU-seconds that the victims of a gang with so many GPUs may lose."""
        return gpus * (self._now - self._since + _HEAD_START) if gpus else 0

    def note_too_much_loss(self, seconds_to_go: float) -> None:
        """Notes that victims were refused for their loss, which the budget could reach no sooner than this."""
        if self.is_patient:
            self._note(self.patience_ends)
        pause = max(_LEAST_PAUSE, (self._now - self._since) * _PAUSE_PER_SECOND_WAITED)
        self._note(self._now + seconds_to_go, self._now + pause)

    def is_past_budget_grace(self) -> bool:
        """Whether it may break a disruption budget yet. Ask only if that could help, since a no asks for a pass."""
        if self.budget_grace_ends > self._now:
            self._note(self.budget_grace_ends)
            return False
        return True

    def _note(self, time: float, not_before: float = -math.inf) -> None:
        self.has_mattered = True
        self.helps_at, self.retry_at = min(self.helps_at, time), min(self.retry_at, max(time, not_before))
