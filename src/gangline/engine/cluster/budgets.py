"""The PodDisruptionBudgets, and which of them cover a pod."""

from collections.abc import Hashable, Iterable, Iterator

from gangline.model.cluster import DisruptionBudget
from gangline.model.pods import Pod
from gangline.model.selectors import Operator, matches


class BudgetIndex:
    """Budgets by a label that their pods must have, so that a pod is compared with few of them."""

    def __init__(self, budgets: Iterable[DisruptionBudget] = ()) -> None:
        self.allowed: dict[str, int] = {}  # how many more disruptions each has room for
        self._by_label: dict[Hashable, set[DisruptionBudget]] = {}
        for budget in budgets:
            self._add(budget)

    def replace(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> None:
        if old:
            self._remove(old)
        if new:
            self._add(new)

    def selecting(self, pod: Pod) -> Iterator[DisruptionBudget]:
        for label in (None, *pod.labels.items()) if self._by_label else ():
            for budget in self._by_label.get((pod.namespace, label), ()):
                if budget.pods is not None and matches(budget.pods, pod.labels):
                    yield budget

    def lowered_by(self, pod: Pod) -> list[str]:
        """The budgets that evicting this pod would count against."""
        return sorted(budget.key for budget in self.selecting(pod) if pod.name not in budget.disrupted)

    def _add(self, budget: DisruptionBudget) -> None:
        self.allowed[budget.key] = max(budget.allowed, 0)
        for label in _labels_of(budget):
            self._by_label.setdefault(label, set()).add(budget)

    def _remove(self, budget: DisruptionBudget) -> None:
        del self.allowed[budget.key]
        for label in _labels_of(budget):
            self._by_label[label].remove(budget)
            if not self._by_label[label]:
                del self._by_label[label]


def _labels_of(budget: DisruptionBudget) -> set[Hashable]:
    """Its namespace with each label that could get a pod selected, or with None if no label is needed."""
    needed = next((each for each in budget.pods or () if each.operator is Operator.IN), None)
    if needed is None:
        return {(budget.namespace, None)}
    return {(budget.namespace, (needed.key, value)) for value in needed.values}
