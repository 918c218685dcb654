"""The small language of the table of workloads. It has Python's syntax, and can only read the object at hand.

`a.b` and `a['b']` are None where there is no such field. There are `+`, `-`, `*`, `==`, `!=`, `and`, `or`, `not`,
`x if c else y`, lists, f-strings, and the functions in `_FUNCTIONS`.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

from gangline.formats.errors import InputError

Scope = Mapping[str, Any]
Expression = Callable[[Scope], Any]

MAX_LENGTH = 1000

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FLAGS = {"true": True, "false": False}


def _number(value: Any) -> int:
    if not isinstance(value, int):
        raise InputError(f"{str(value)[:40]!r} is not a whole number")
    return value


def _get(value: Any, key: Any) -> Any:
    """A map's value, as a number or a truth value if it looks like one. YAML's plain scalars come to us as text."""
    found = value.get(key) if isinstance(value, Mapping) else None
    if isinstance(found, str):
        return int(found) if _WHOLE_NUMBER.fullmatch(found) else _FLAGS.get(found, found)
    return found


def _pick(items: Any, field: str, wanted: Any, taken: str) -> list[Any]:
    if not isinstance(items, list):
        return []
    return [_get(item, taken) for item in items if _get(item, field) == wanted]


def _each(items: Any, field: str) -> list[Any]:
    items = list(items.values()) if isinstance(items, Mapping) else items
    return [_get(item, field) for item in (items if isinstance(items, list) else ())]


def _since(conditions: Any, *types: str) -> Any:
    """When the first of these conditions turned true: True if it does not say, and None if none has."""
    if not isinstance(conditions, list):
        return None
    for each in conditions:
        if _get(each, "type") in types and _get(each, "status") in ("True", True):
            return _get(each, "lastTransitionTime") or True
    return None


def _extreme(choose: Callable[[list[int]], int], *values: Any) -> int:
    return choose([_number(value) for value in values])


def _add(left: Any, right: Any) -> Any:
    return left + right if isinstance(left, list) and isinstance(right, list) else _number(left) + _number(right)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "first": lambda *values: next((value for value in values if value is not None), None),
    "min": partial(_extreme, min),
    "max": partial(_extreme, max),
    "sum": lambda values: sum(_number(value or 0) for value in values),
    "lower": lambda value: str(value).lower(),
    "pick": _pick,
    "each": _each,
    "since": _since,
}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: _add,
    ast.Sub: lambda left, right: _number(left) - _number(right),
    ast.Mult: lambda left, right: _number(left) * _number(right),
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


def evaluate(text: str, scope: Scope) -> Any:
    return compile_expression(text)(scope)


def parsed(text: str) -> ast.Expression:
    return ast.parse(" ".join(text.split()), mode="eval")


@lru_cache(maxsize=1024)
def compile_expression(text: str) -> Expression:
    try:
        if len(text) > MAX_LENGTH:
            raise SyntaxError(f"it is longer than {MAX_LENGTH} characters")
        compiled = _compile(parsed(text).body)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{text[:60]!r} is not an expression: {getattr(error, 'msg', error)}") from None

    def checked(scope: Scope) -> Any:
        try:
            return compiled(scope)
        except (InputError, TypeError, ValueError) as error:
            raise InputError(f"{error}, in {text[:80]!r}") from None

    return checked


def _compile(node: ast.expr) -> Expression:
    match node:
        case ast.Constant(value):
            return lambda _: value
        case ast.Name(name):
            return lambda scope: _get(scope, name)
        case ast.Attribute(value, name):
            return _applied(_get, value, ast.Constant(name))
        case ast.Subscript(value, key):
            return _applied(_get, value, key)
        case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]) if type(kind) in _OPERATORS:
            return _applied(_OPERATORS[type(kind)], left, right)
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _applied(_FUNCTIONS[name], *arguments)
        case ast.List(items):
            return _applied(lambda *values: list(values), *items)
        case ast.JoinedStr(parts):
            inner = (part.value if isinstance(part, ast.FormattedValue) else part for part in parts)
            return _applied(lambda *values: "".join(map(as_text, values)), *inner)
    return _compile_logic(node)


def _compile_logic(node: ast.expr) -> Expression:
    match node:
        case ast.IfExp(test, body, otherwise):
            holds, then, instead = _compile(test), _compile(body), _compile(otherwise)
            return lambda scope: then(scope) if holds(scope) else instead(scope)
        case ast.BoolOp(kind, values):
            return _applied(lambda *each: (all if isinstance(kind, ast.And) else any)(each), *values)
        case ast.UnaryOp(ast.Not(), value):
            return _applied(operator.not_, value)
    raise SyntaxError(f"`{ast.unparse(node)[:40]}` is not allowed")


def _applied(function: Callable[..., Any], *nodes: ast.expr) -> Expression:
    arguments = list(map(_compile, nodes))
    return lambda scope: function(*[argument(scope) for argument in arguments])


def as_text(value: Any) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
