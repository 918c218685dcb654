"""A CEL selector: what it reads of a device, what it could cost, and its verdicts.

A verdict is kept under the attributes that the text can read, so 40,000 cards of three models take three evaluations.
The interpreter bounds loops, but neither memory nor the sum over devices, so costs are estimated from the text.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any

from gangline.model.devices import Device

MAX_LENGTH = 10 * 1024  # these two are the API server's limits, which files have not been through
MAX_COST = 1_000_000
MAX_TOTAL_COST = 6_000_000  # for one claim, over all distinct devices
_MAX_VERDICTS = 4096
_EVALUATING, _COMPILING = 50, 5000  # steps: to hand the interpreter a device; for a regular expression
_LOOP_SIZE = 32  # the most attributes that a device has
_STRING_SIZE = 64  # the longest that one can be

_TOKEN = re.compile(
    r"""//[^\n]*|[bB]?[rR](?:\"\"\".*?\"\"\"|'''.*?'''|"[^"\n]*"|'[^'\n]*')"""
    r"""|\"\"\"(?:\\.|[^\\])*?\"\"\"|'''(?:\\.|[^\\])*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|\s+|.""",
    re.S,
)
_LOOPS = frozenset({"all", "exists", "exists_one", "map", "filter", "sortBy"})
_BINDINGS = frozenset({"bind", "map", "optMap", "optFlatMap"})  # a value that is used n times can grow n-fold
_MULTIPLYING = frozenset({"replace", "join", "format", "split", "findAll", "distinct"})
_SEARCHES = frozenset({"matches", "find", "findAll"})
_DOMAIN = r"device \. (?:attributes|capacity) \[ \$ \]"  # in a text of spaced tokens, where $ is a string


def tokens_of(text: str) -> list[str]:
    """The text in pieces, spaces and comments too."""
    return _TOKEN.findall(text)


def is_string(token: str) -> bool:
    return len(token) > 1 and token[-1] in "'\"" and not token.startswith("//")


class Selector:
    """One text. `problem` says why it cannot be used at all."""

    def __init__(self, text: str) -> None:
        from gangline.engine.plugins.devices import cel  # it takes 60 MB, which a cluster without devices is spared

        self.problem, self.cost, self._verdicts = "", 0, dict[Hashable, bool | str]()
        if len(text) > MAX_LENGTH:
            self.problem = f"it is longer than {MAX_LENGTH} characters"
            return
        tokens = [each for each in tokens_of(text) if not each.isspace() and not each.startswith("//")]
        self._domains = {each.lstrip("rR").strip("'\"") for each in tokens if is_string(each)}
        self._words = {*tokens, *self._domains} if _reads_only_by_name(tokens) else None
        self._is_read: dict[str, bool] = {}
        self.cost = _EVALUATING + _cost_of(tokens)
        try:
            self._program = cel.Program("".join(_rewritten(tokens_of(text), cel.MATCHES)))
        except cel.CelError as error:
            self.problem = f"it does not compile: {error}"
        if self.cost > MAX_COST and not self.problem:
            self.problem = f"its estimated cost is above {MAX_COST:,}"

    def reads(self, name: str) -> bool:
        """Whether it can read the attribute or capacity with this full name."""
        return self._words is None or name.partition("/")[2] in self._words

    def key_of(self, driver: str, device: Device) -> Hashable:
        """All that it can read of a device."""
        read = self._is_read
        parts = (*device.attributes.items(), *device.capacity.items())
        try:
            return driver, device.is_shareable, *[each for each in parts if read[each[0]]]
        except KeyError:
            read.update({name: self.reads(name) for name, _ in parts})
            return self.key_of(driver, device)

    def count_distinct(self, devices: Iterable[tuple[str, Device]]) -> int:
        """How many of these devices of their drivers it can tell apart."""
        return len({self.key_of(*device) for device in devices})

    def verdict(self, driver: str, device: Device) -> bool | str:
        """Whether it selects the device, or else the error."""
        verdict = self._verdicts.get(key := self.key_of(driver, device))
        if verdict is None:
            if len(self._verdicts) >= _MAX_VERDICTS:
                self._verdicts.clear()
            verdict = self._verdicts[key] = self._evaluate(driver, device)
        return verdict

    def _evaluate(self, driver: str, device: Device) -> bool | str:
        from gangline.engine.plugins.devices import cel

        attributes: dict[str, dict[str, Any]] = {}
        capacity: dict[str, dict[str, Any]] = {}
        for full_name, (kind, value) in device.attributes.items():
            if kind != "unknown" and self._is_read[full_name]:
                domain, _, name = full_name.partition("/")
                attributes.setdefault(domain, {})[name] = cel.version(str(value)) if kind == "version" else value
        for full_name, each in device.capacity.items():
            if self._is_read[full_name]:
                domain, _, name = full_name.partition("/")
                capacity.setdefault(domain, {})[name] = cel.quantity(Fraction(each.value, 1000))
        empty: dict[str, Any] = {domain: {} for domain in (*self._domains, driver)}
        given = {"driver": driver, "allowMultipleAllocations": device.is_shareable}
        padded = {"attributes_": empty | attributes, "capacity_": empty | capacity}
        try:
            return self._program(given | padded | {"attributes": attributes, "capacity": capacity})
        except cel.CelError as error:
            return str(error)


def _rewritten(tokens: list[str], matches: str) -> list[str]:
    """The text as it is run, with this function in place of `matches`.

    An unknown domain reads as an empty map, though `in` denies it. So indexing goes to copies that have them all.
    """
    places = [index for index, each in enumerate(tokens) if not each.isspace() and not each.startswith("//")]
    for before, place, after in zip(places[:1] + places, places, places[1:], strict=False):
        if (tokens[place], tokens[after]) == ("matches", "("):
            tokens[place] = matches
        if tokens[place] in ("attributes", "capacity") and (tokens[before], tokens[after]) == (".", "["):
            tokens[place] += "_"
    return tokens


def _reads_only_by_name(tokens: list[str]) -> bool:
    """Whether the text spells out each attribute that it reads, as against looping over them or making up names."""
    if any("\\" in each for each in tokens):
        return False
    text = " ".join("$" if is_string(each) else each for each in tokens)
    binding = re.compile(rf"bind \( (\w+) , {_DOMAIN} ,")
    variables = binding.findall(text)
    domain = rf"\b(?:{'|'.join([_DOMAIN, *variables])})(?= |$)"
    by_name = rf"{domain} (?:\. (?:\? )?\w+\b(?! \()|\[ (?:\? )?\$ \])|(?:^|(?<=[(&|,] ))\$ in {domain}(?! [.\[])"
    rest = re.sub(rf"{by_name}|device \. (?:driver|allowMultipleAllocations)\b", "_", binding.sub(",", text))
    return {"device", *variables}.isdisjoint(rest.split())


def _cost_of(tokens: list[str]) -> int:
    """An upper estimate of the steps of one evaluation: each token times its loops, times how far values can grow."""
    uses, strings = Counter(tokens), [len(each) for each in tokens if is_string(each)]
    loop_size = max(_LOOP_SIZE, uses[","] + 1)
    steps, growth, times = 0, 1, [1]
    for place, token in enumerate(tokens):
        steps += times[-1]
        if token == "(":
            called, arguments = tokens[place - 1], tokens[place + 1 : place + 5]
            times.append(min(times[-1] * (loop_size if called in _LOOPS else 1), MAX_COST))
            if called in _SEARCHES and not (arguments and is_string(arguments[0]) and arguments[1:2] in ([")"], [","])):
                steps += times[-1] * _COMPILING  # its pattern may be another for each device
            if called in _BINDINGS and arguments:
                growth *= max(uses[arguments[0]] - 1, 1)
            elif called == "range":
                is_plain = arguments[1:2] == [")"] and re.fullmatch("[0-9]{1,6}", arguments[0])
                growth *= max(int(arguments[0]), 1) if is_plain else MAX_COST
            elif called in _MULTIPLYING:
                growth *= _growth_by(called, arguments, max([_STRING_SIZE, *strings]))
            growth = min(growth, MAX_COST)
        elif token == ")" and len(times) > 1:
            times.pop()
    return steps * growth


def _growth_by(called: str, arguments: list[str], longest: int) -> int:
    if called == "replace" and len(arguments) == 4 and is_string(arguments[2]) and arguments[3] in "),":
        return max(len(arguments[2]) - 1, 1)
    return max(longest // _STRING_SIZE, 1) * 2 if called in ("split", "findAll") else longest


def are_too_dear(selectors: Iterable[Selector], count_distinct: Callable[[Selector], int]) -> bool:
    """Whether they cost too much together, on all the devices that each can tell apart."""
    costs = (each.cost * count_distinct(each) for each in selectors)
    return any(total > MAX_TOTAL_COST for total in accumulate(costs))


def verdicts_of(text: str, devices: Sequence[tuple[str, Device]]) -> list[bool | None] | None:
    """A text's verdict on each device of a driver, where None is an error. None if the text cannot be used."""
    selector = Selector(text)
    if selector.problem or are_too_dear([selector], lambda each: each.count_distinct(devices)):
        return None
    return [None if isinstance(verdict := selector.verdict(*each), str) else verdict for each in devices]
