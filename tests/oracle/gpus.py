"""What GPUs cost a queue on each node, by docs/guides/gpu-models.md."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from fractions import Fraction

from msgspec.structs import replace

from gangline.model.nodes import Node
from gangline.model.pods import Pod
from gangline.model.queues import Queue
from gangline.model.settings import Settings

GPU = "nvidia.com/gpu"


class Gpus:
    """Amounts of nvidia.com/gpu, and of its models, are in the largest unit of which each slice is a whole number."""

    def __init__(self, nodes: Iterable[Node], queues: list[Queue], settings: Settings, has_parts: bool) -> None:
        self._settings = settings
        named = {
            resource
            for queue in queues
            for resource in (*queue.quota, *queue.limit, *queue.reserve, *(queue.user_limit or ()))
        }
        self.by_model = any("@" in resource for resource in named)
        self.as_kai = any(queue.counts_all_gpus for queue in queues)
        apart = {resource.split("@")[0] for queue in queues for resource in queue.quota} - {GPU}
        offered = [(r, node) for node in nodes for r, amount in node.allocatable.items() if amount and _is_card(r)]
        counted = [each for each in offered if each[0] not in apart and any(r.split("@")[0] == GPU for r in named)]
        self._slices = {resource for resource, _ in counted} - {GPU}
        self._units = (
            1 if self.as_kai else math.lcm(840 if has_parts else 1, *(_part(*each).denominator for each in counted))
        )
        self.depend_on_the_node = self.by_model or self._units > 1

    def model(self, node: Node) -> str:
        label = node.labels.get(self._settings.gpu_model_label, node.device_model)
        return dict(self._settings.gpu_models).get(label, label)

    def asked_by(self, pod: Pod) -> tuple[tuple[str, int], ...]:
        return tuple((r, math.ceil(n)) for r, n in amounts_charged(pod) if self._is_gpu(r) or _is_card(r))

    def likeness(self, pod: Pod) -> object:
        """Equal for the members that must have one model."""
        spec = pod.spec
        return self.asked_by(pod), spec.node_selector, spec.node_terms, spec.tolerations, spec.features

    def charge(self, amounts: Mapping[str, int], node: Node | None) -> Counter[str]:
        charge = Counter({resource: amount for resource, amount in amounts.items() if resource != GPU})
        for resource, amount in amounts.items():
            if resource == GPU or resource in self._slices:
                if self.as_kai:
                    charge[GPU] += amount * _compute_slices(resource)
                else:
                    charge[GPU] += int(
                        amount * self._units * (_part(resource, node) if node and self._units > 1 else 1)
                    )
        if self.by_model and node and (model := self.model(node)):
            charge.update({f"{r}@{model}": amount for r, amount in charge.items() if self._is_gpu(r)})
        return +charge

    def in_units(self, queue: Queue) -> Queue:
        def scaled(amounts):
            return {r: amount * self.units_of(r) for r, amount in amounts.items()}

        queue = replace(queue, user_limit=queue.user_limit and scaled(queue.user_limit))
        return replace(queue, quota=scaled(queue.quota), limit=scaled(queue.limit), reserve=scaled(queue.reserve))

    def units_of(self, resource: str) -> int:
        return self._units if resource.split("@")[0] == GPU else 1

    def _is_gpu(self, resource: str) -> bool:
        return any(fnmatchcase(resource, pattern) for pattern in self._settings.gpu_resources)


def amounts_charged(pod: Pod) -> tuple[tuple[str, int | Fraction], ...]:
    """A pod's requests or, if it has devices, what those come to."""
    amounts = dict(pod.spec.requests if pod.spec.charged is None else pod.spec.charged)
    if part := amounts.pop("gangline.dev/part-of-a-card", 0):
        amounts[GPU] = amounts.get(GPU, 0) + Fraction(part, 840)
    return tuple(sorted(amounts.items()))


def _is_card(resource: str) -> bool:
    return resource in (GPU, GPU + ".shared") or resource.startswith("nvidia.com/mig-")


def _compute_slices(resource: str) -> int:
    return int(resource.removeprefix("nvidia.com/mig-").partition("g")[0]) if "mig-" in resource else 1


def _part(resource: str, node: Node) -> Fraction:
    product, part = node.labels.get("nvidia.com/gpu.product", ""), Fraction(1)
    if found := re.search(r"mig-(\d)g", resource) or re.search(r"-MIG-(\d)g", product):
        part = Fraction(int(found[1]), 4 if "A30" in product.split("-") or "RTX-PRO-6000" in product else 7)
    if not node.allocatable.get(resource + ".shared"):
        part /= int(node.labels.get(resource.removesuffix(".shared") + ".replicas", 1))
    return part
