"""Set FUZZ_EXAMPLES for a longer run, with fresh seeds."""

import contextlib
import math
import os
import re
from decimal import Decimal, localcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gangline.formats.errors import InputError
from gangline.formats.quantities import format_amount, parse_duration, parse_thousandths, to_amount
from gangline.formats.selectors import parse_selector
from gangline.model.resources import MAX_AMOUNT
from gangline.model.selectors import matches

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "0"))
fuzz = settings(max_examples=EXAMPLES or 150, derandomize=not EXAMPLES, deadline=None, database=None)

NUMBERS = st.from_regex(r"[0-9]{1,9}(\.[0-9]{0,6})?|\.[0-9]{1,6}", fullmatch=True)
SCALES = {"n": "1e-9", "m": "1e-3", "": 1, "k": 1000, "G": "1e9", "E": "1e18", "Ki": 1024, "Ti": 2**40, "e-2": "0.01"}
UNITS = {"ns": 1e-9, "us": 1e-6, "\N{MICRO SIGN}s": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
WORDS = st.sampled_from(["a", "b", "in", "notin", "x.y_z", "7"])


def near_misses(*pieces):
    return st.text() | st.lists(st.sampled_from([*pieces, " ", "\n", "\0", "\u0661", "9" * 50]), max_size=9).map(
        "".join
    )


@fuzz
@given(near_misses(*"019.+-eEKkMmGgiBn,", "999"))
def test_any_text_is_a_quantity_or_is_refused_with_sound_advice(text):
    try:
        assert 0 <= to_amount("memory", parse_thousandths(text)) <= MAX_AMOUNT
    except InputError as error:
        for advised in re.findall(r"(?:; write|\) or) (\S+)", str(error).rpartition("'")[2]):
            parse_thousandths(advised)


@fuzz
@given(NUMBERS, st.sampled_from(list(SCALES)))
def test_a_quantity_is_exact(number, suffix):
    with localcontext(prec=99):
        assert parse_thousandths(number + suffix) == math.ceil(Decimal(number) * Decimal(SCALES[suffix]) * 1000)


@fuzz
@given(st.sampled_from(["cpu", "memory", "nvidia.com/gpu"]), st.integers(0, MAX_AMOUNT))
def test_an_amount_reads_back(resource, amount):
    assert to_amount(resource, parse_thousandths(format_amount(resource, amount))) == amount


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("512GB", "write 512Gi (powers of 1024) or 512G (powers of 1000)"),
        ("1K", "write 1Ki (powers of 1024) or 1k (powers of 1000)"),
        ("1.5 gib", "write 1.5Gi"),
        ("500 m", "such as 8, 500m, 1.5Gi or 512G)"),
    ],
)
def test_a_misspelled_size_says_what_to_write(text, advice):
    with pytest.raises(InputError, match=re.escape(advice) + "$"):
        parse_thousandths(text)


@fuzz
@given(near_misses(*"019.+-hmsnud", "ms"))
def test_any_text_is_a_duration_or_is_refused(text):
    with contextlib.suppress(InputError):
        assert 0 <= parse_duration(text) < math.inf


@fuzz
@given(st.lists(st.tuples(NUMBERS, st.sampled_from(list(UNITS))), min_size=1, max_size=4))
def test_a_duration_is_the_sum_of_its_parts(parts):
    text = "".join(number + unit for number, unit in parts)
    assert parse_duration(text) == pytest.approx(sum(float(number) * UNITS[unit] for number, unit in parts))


@fuzz
@given(near_misses(*"ab1=!<>(),/.-", " in ", " notin ", "a>"))
def test_any_text_is_a_selector_or_is_refused(text):
    labels = {"a": "1", "b": ""}
    try:
        selector = parse_selector(text)
    except InputError:
        return
    # Space around it means nothing, and it holds exactly if each of its requirements does.
    requirements = re.split(r",(?![^(]*\))", text)
    assert parse_selector(f" {text} ") == selector
    assert matches(selector, labels) == all(matches(parse_selector(each), labels) for each in requirements)


@fuzz
@given(
    st.lists(st.tuples(WORDS, st.integers(0, 5), WORDS, WORDS), min_size=1, max_size=3),
    st.dictionaries(WORDS, WORDS),
    st.sampled_from(["", " ", "\t "]),
)
def test_a_selector_means_what_it_says(requirements, labels, gap):
    def written(key, form, one, other):
        value, values = labels.get(key), f"({gap}{one}{gap},{gap}{other})"
        return [
            (key, key in labels),
            (f"!{gap}{key}", key not in labels),
            (f"{key}{gap}={gap}{one}", value == one),
            (f"{key}{gap}!={gap}{one}", value != one),
            (f"{key} in{gap}{values}", value in (one, other)),
            (f"{key} notin{gap}{values}", value not in (one, other)),
        ][form]

    texts, truths = zip(*(written(*requirement) for requirement in requirements), strict=True)
    assert matches(parse_selector(f"{gap},{gap}".join(texts)), labels) == all(truths)
