"""The settings with their names replaced."""

import ast
from fnmatch import fnmatchcase

import msgspec
from msgspec.structs import replace

from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.pod_spec import read_selector
from gangline.formats.selectors import parse_selector
from gangline.formats.snapshots.metadata_keys import ASKED_OF_PODS, key_at
from gangline.formats.snapshots.redacted_objects import Rename
from gangline.formats.snapshots.renaming import Renaming
from gangline.formats.workloads.expressions import parsed
from gangline.formats.workloads.rows import Row
from gangline.model.selectors import Operator, Selector
from gangline.model.settings import Settings

_FORMS = {
    Operator.IN: "{} in ({})",
    Operator.NOT_IN: "{} notin ({})",
    Operator.EXISTS: "{}",
    Operator.DOES_NOT_EXIST: "!{}",
    Operator.GREATER: "{}>{}",
    Operator.LESS: "{}<{}",
}


def redacted_settings(settings: Settings, renaming: Renaming, row_name: Rename) -> Settings:
    """The settings with stand-ins for their names.

    Call it after the objects, whose resources are what a pattern for GPUs is resolved to.
    """
    usual = [pattern for pattern in settings.gpu_resources if pattern in Settings().gpu_resources]
    own = [pattern for pattern in settings.gpu_resources if pattern not in usual]
    gpus = [each for each in sorted(renaming.resources) if any(fnmatchcase(each, pattern) for pattern in own)]
    rows = [_row(row, renaming, row_name) for row in wire.decode(settings.workloads.encode(), list[Row])]
    return replace(
        settings,
        scheduler_names=frozenset(map(renaming.name, settings.scheduler_names)),
        pool=_selector(settings.pool, renaming),
        gpu_resources=(*usual, *map(renaming.key, gpus)),
        gpu_model_label=renaming.key(settings.gpu_model_label),
        gpu_models=tuple(
            sorted((renaming.product(value), renaming.product(short)) for value, short in settings.gpu_models)
        ),
        user_keys=tuple(map(renaming.key, settings.user_keys)),
        topology=tuple(map(renaming.key, settings.topology)),
        workloads=msgspec.json.encode(rows).decode(),
    )


def _selector(selector: Selector, renaming: Renaming) -> Selector:
    given = (wire.Expression(each.key, each.operator, list(each.values)) for each in selector)
    return read_selector(wire.LabelSelector({}, list(map(renaming.expression, given))))


def _row(row: Row, renaming: Renaming, row_name: Rename) -> Row:
    """A row of the table of workloads, redacted, with only what is asked of a pod. The owners are outlines already."""
    selectors = (_selector(parse_selector(text), renaming) for text in row.pods)
    pods = [",".join(_FORMS[r.operator].format(r.key, ",".join(r.values)) for r in each) for each in selectors]
    asked = {name: ast.unparse(_Renamer(renaming).visit(parsed(getattr(row, name)))) for name in ASKED_OF_PODS}
    return replace(
        Row(name=row_name(row.name), pods=pods, owner=""),
        gang_by=[*map(renaming.key, row.gang_by)],
        run_by=[*map(renaming.key, row.run_by)],
        **asked,
    )


class _Renamer(ast.NodeTransformer):
    def __init__(self, renaming: Renaming) -> None:
        self._renaming = renaming

    def visit(self, node: ast.AST) -> ast.AST:
        if found := key_at(node):
            return ast.Subscript(ast.Name(found[0]), ast.Constant(self._renaming.key(found[1])))
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return ast.Constant(self._renaming.name(node.value))
        return self.generic_visit(node)
