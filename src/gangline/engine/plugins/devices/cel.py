"""CEL with Kubernetes' libraries, as a function of one device. It is the only module that imports the interpreter.

Quantities, versions and addresses are bytes in one canonical form behind a letter for their type, so `==` works.
"""

import ipaddress
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import re2
from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

from gangline.model.quantities import quantity_value

_NUMBER = r"(0|[1-9][0-9]{0,18})"
_PART = r"(?:0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_PART}(?:\.{_PART})*))?(?:\+[0-9A-Za-z.-]+)?")
_LOOSE_VERSION = re.compile(r"v?([0-9]{1,19})(?:\.([0-9]{1,19}))?(?:\.([0-9]{1,19})([-+].*)?)?")
_STATUS = re.compile(r"^[A-Z_]+: (ERROR: <input>:)?| \[[A-Z_]+\]$| \(in container ''\)")
_MAX_VERSION_LENGTH = 256
_MAX_PATTERN_BYTES = 2**18  # once compiled, which then takes a few milliseconds at most

# To be called in place of the interpreter's `matches`, which compiles its pattern anew for each device, at any size.
MATCHES = "matchesBounded"

_Function = tuple[str, str, Callable[..., Any]]  # its name, with a dot in front for a method; its types; itself


class CelError(Exception):
    """A text does not compile, or cannot be evaluated for some device."""


class Program:
    """One compiled text."""

    def __init__(self, text: str) -> None:
        try:
            self._expression = _environment().compile(text)
        except (RuntimeError, TypeError) as error:
            raise CelError(_first_line(error)) from None

    def __call__(self, device: dict[str, Any]) -> bool:
        try:
            result = self._expression.eval(data={"device": device})
        except RuntimeError as error:
            raise CelError(_first_line(error)) from None
        if result.type() == cel.Type.BOOL:
            return bool(result.value())
        is_error = result.type() == cel.Type.ERROR
        raise CelError(
            _first_line(result.value()) if is_error else f"it gives a {result.type().name().lower()}, not a bool"
        )


def quantity(value: Fraction | int) -> bytes:
    return f"q{value}".encode()


def version(text: str) -> bytes:
    return b"v" + text.partition("+")[0].encode()


def _first_line(error: object) -> str:
    return _STATUS.sub("", str(error).partition("\n")[0])[:200]


@cache
def _environment() -> cel.Env:
    kinds = cel.Type
    types = {"b": kinds.BOOL, "y": kinds.BYTES, "d": kinds.DOUBLE, "i": kinds.INT, "s": kinds.STRING, "*": kinds.DYN}
    types["l"] = kinds.List(kinds.DYN)
    overloads: dict[str, list[cel.Overload]] = {}
    for name, signature, function in (*_quantities(), *_versions(), *_lists(), *_texts()):
        *parameters, result = (types[letter] for letter in signature)
        overload = cel.Overload(f"{name} {signature}", result, parameters, name.startswith("."), function)
        overloads.setdefault(name.lstrip("."), []).append(overload)
    ours = cel.CelExtension("kubernetes", [cel.FunctionDecl(name, each) for name, each in overloads.items()])
    theirs = ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings(), ext_lists.ExtLists()
    return cel.NewEnv(variables={"device": kinds.Map(kinds.STRING, kinds.DYN)}, extensions=[*theirs, ours])


def _text_of(value: bytes, letter: str, what: str) -> str:
    if value[:1] != letter.encode():
        raise ValueError(f"no such overload: that is not {what}")
    return value[1:].decode()


def _amount(value: bytes) -> Fraction:
    text = _text_of(value, "q", "a quantity")
    if "e" in text.lower():  # bytes that a selector has made up, whose exponent could be anything
        raise ValueError("that is not a quantity")
    return Fraction(text)


def _quantities() -> Iterator[_Function]:
    def parse(text: str) -> bytes:
        if (value := quantity_value(text)) is None:
            raise ValueError(f"{text[:40]!r} is not a quantity")
        return quantity(value)

    def is_integer(value: bytes) -> bool:
        return _amount(value).denominator == 1 and abs(_amount(value)) < 2**63

    def as_integer(value: bytes) -> int:
        if not is_integer(value):
            raise ValueError("cannot convert the quantity to an integer")
        return int(_amount(value))

    def compare(one: bytes, other: bytes) -> int:
        key: Callable[[bytes], Any] = _precedence if one[:1] == b"v" else _amount
        return int(key(one) > key(other)) - int(key(one) < key(other))

    def sign(value: bytes) -> int:
        return compare(value, quantity(0))

    yield from (("quantity", "sy", parse), ("isQuantity", "sb", lambda text: quantity_value(text) is not None))
    yield from (("sign", "yi", sign), (".sign", "yi", sign), (".compareTo", "yyi", compare))
    yield ".isGreaterThan", "yyb", lambda one, other: compare(one, other) > 0
    yield ".isLessThan", "yyb", lambda one, other: compare(one, other) < 0
    yield ".add", "yyy", lambda one, other: quantity(_amount(one) + _amount(other))
    yield ".add", "yiy", lambda one, other: quantity(_amount(one) + other)
    yield ".sub", "yyy", lambda one, other: quantity(_amount(one) - _amount(other))
    yield ".sub", "yiy", lambda one, other: quantity(_amount(one) - other)
    yield from ((".isInteger", "yb", is_integer), (".asInteger", "yi", as_integer))
    yield ".asApproximateFloat", "yd", lambda value: float(_amount(value))


def _precedence(value: bytes) -> tuple[Any, ...]:
    """A key that sorts as semver 2.0 does."""
    if not (match := _VERSION.fullmatch(_text_of(value, "v", "a version")[:_MAX_VERSION_LENGTH])):
        raise ValueError("that is not a version")
    parts = [(0, int(each), "") if each.isdigit() else (1, 0, each) for each in (match[4] or "").split(".")]
    return int(match[1]), int(match[2]), int(match[3]), match[4] is None, parts


def _versions() -> Iterator[_Function]:
    def cleaned(text: str, normalize: bool) -> str | None:
        if normalize and (loose := _LOOSE_VERSION.fullmatch(text)):
            text = ".".join(str(int(each or 0)) for each in loose.groups()[:3]) + (loose[4] or "")
        return text if len(text) <= _MAX_VERSION_LENGTH and _VERSION.fullmatch(text) else None

    def parse(text: str, normalize: bool = False) -> bytes:
        if (clean := cleaned(text, normalize)) is None:
            raise ValueError(f"{text[:40]!r} is not a semantic version")
        return version(clean)

    for signature in ("s", "sb"):
        yield "semver", signature + "y", parse
        yield "isSemver", signature + "b", lambda text, normalize=False: cleaned(text, normalize) is not None
    for place, name in enumerate((".major", ".minor", ".patch")):
        yield name, "yi", lambda value, place=place: _precedence(value)[place]


def _lists() -> Iterator[_Function]:
    def last_index(items: list[Any], item: Any) -> int:
        return max((index for index, each in enumerate(items) if each == item), default=-1)

    yield from ((".sum", "l*", sum), (".min", "l*", min), (".max", "l*", max))
    yield ".isSorted", "lb", lambda items: all(one <= other for one, other in pairwise(items))
    for letter in "bydis":
        yield ".indexOf", f"l{letter}i", lambda items, item: items.index(item) if item in items else -1
        yield ".lastIndexOf", f"l{letter}i", last_index
    yield "sets.contains", "llb", lambda one, other: set(other) <= set(one)
    yield "sets.equivalent", "llb", lambda one, other: set(other) == set(one)
    yield "sets.intersects", "llb", lambda one, other: not set(one).isdisjoint(other)


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Any:
    """A regular expression, or what is wrong with it."""
    options = re2.Options()
    options.log_errors, options.max_mem = False, _MAX_PATTERN_BYTES
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        return f"in a regular expression: {error.args[0].decode(errors='replace')}"


def _texts() -> Iterator[_Function]:
    def matches_of(text: str, pattern: str) -> Any:
        if isinstance(compiled := _compiled(pattern), str):
            raise ValueError(compiled)
        return compiled.finditer(text)

    def find_all(text: str, pattern: str, most: int = -1) -> list[str]:
        return [match.group() for match in matches_of(text, pattern)][: None if most < 0 else most]

    def address(value: bytes) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
        return ipaddress.ip_address(_text_of(value, "a", "an IP address"))

    def network(value: bytes) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
        return ipaddress.ip_interface(_text_of(value, "n", "a CIDR")).network

    def parses(parse: Callable[[str], object], text: str) -> bool:
        try:
            return bool(parse(text))
        except ValueError:
            return False

    for name in (MATCHES, f".{MATCHES}"):
        yield name, "ssb", lambda text, pattern: any(matches_of(text, pattern))
    yield from ((".findAll", "ssl", find_all), (".findAll", "ssil", find_all))
    yield ".find", "sss", lambda text, pattern: next(iter(find_all(text, pattern, 1)), "")
    yield "ip", "sy", lambda text: f"a{ipaddress.ip_address(text)}".encode()
    yield "cidr", "sy", lambda text: f"n{ipaddress.ip_interface(text if '/' in text else '')}".encode()
    yield "isIP", "sb", lambda text: parses(ipaddress.ip_address, text)
    yield "isCIDR", "sb", lambda text: "/" in text and parses(ipaddress.ip_interface, text)
    yield ".family", "yi", lambda value: address(value).version
    yield ".isLoopback", "yb", lambda value: address(value).is_loopback
    yield ".isUnspecified", "yb", lambda value: address(value).is_unspecified
    yield ".containsIP", "yyb", lambda outer, inner: address(inner) in network(outer)
    yield ".containsIP", "ysb", lambda outer, text: ipaddress.ip_address(text) in network(outer)
    yield ".prefixLength", "yi", lambda value: network(value).prefixlen
