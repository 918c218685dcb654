"""Which GPU model each of Kueue's ResourceFlavors stands for."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from gangline.formats.kueue.objects import ResourceFlavor
from gangline.model.gpus import model_of
from gangline.model.nodes import Node
from gangline.model.settings import Settings


class FlavorModels:
    """The models of the flavors that have GPUs.

    A flavor has the model that its own label names, or else the one that all its nodes have. If that gives none a
    model, and one label of their own tells them apart, that label is taken for the model's.
    """

    def __init__(
        self,
        flavors: Mapping[str, ResourceFlavor],
        with_gpus: Collection[str],
        nodes: Sequence[Node],
        settings: Settings,
    ) -> None:
        """`nodes` are those that have GPUs, and may be none."""
        self._flavors, self._with_gpus, self._nodes, self._settings = flavors, with_gpus, nodes, settings
        self._labels = {name: flavors[name].spec.node_labels for name in with_gpus if name in flavors}
        self.label = settings.gpu_model_label
        self.of = {name: model for name, labels in self._labels.items() if (model := self._model_with(labels))}
        self.on_nodes = {model_of(node, settings) for node in nodes} - {""}
        if not self.of and not self.on_nodes and (label := self._telling_label()):
            self.label, self.of = label, {name: self._short(labels[label]) for name, labels in self._labels.items()}

    @property
    def needs_a_setting(self) -> bool:
        return self.label != self._settings.gpu_model_label

    def losses(self, name: str) -> Iterator[str]:
        """What a flavor does that the model's name in a Queue does not."""
        if (flavor := self._flavors.get(name)) is None:
            yield f"the ResourceFlavor {name}, which was not read, so that its model is not known"
            return
        if name in self._with_gpus and name not in self.of and flavor.spec.node_labels:
            yield f"the flavor {name} as a model, since its nodes are not known to have one; it counts in the total"
        if others := sorted(flavor.spec.node_labels.keys() - {self.label}):
            yield f"the nodeLabels {', '.join(others)} of flavor {name} (pods that need them must select them)"
        if flavor.spec.tolerations:
            yield f"the tolerations of flavor {name} (pods must have their own)"
        if flavor.spec.topology_name:
            yield f"the topology of flavor {name} (pods can ask for one with gangline.dev/topology-required)"

    def _model_with(self, labels: Mapping[str, str]) -> str:
        if self.label in labels:
            return self._short(labels[self.label])
        theirs = {model_of(node, self._settings) for node in self._nodes if labels.items() <= node.labels.items()}
        return theirs.pop() if labels and len(theirs) == 1 else ""

    def _telling_label(self) -> str:
        """The label that all the flavors have, and with the most values."""
        shared = sorted(set.intersection(*map(set, self._labels.values()))) if self._labels else []
        values = {key: len({labels[key] for labels in self._labels.values()}) for key in shared}
        return max((key for key in shared if values[key] > 1), key=values.__getitem__, default="")

    def _short(self, value: str) -> str:
        return dict(self._settings.gpu_models).get(value, value)
