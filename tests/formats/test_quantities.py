import pytest

from gangline.formats.errors import InputError
from gangline.formats.quantities import format_amount, parse_duration, parse_thousandths, parse_time, to_amount


@pytest.mark.parametrize(
    ("text", "thousandths"),
    [
        ("1.", 1000),
        (".5", 500),
        ("+250m", 250),
        ("1n", 1),
        ("0.0011", 2),
        ("1.5Ki", 1_536_000),
        ("2k", 2_000_000),
        ("1E3", 1_000_000),
        ("1e-2", 10),
        ("1E", 10**21),
        ("-0", 0),
    ],
)
def test_quantities(text, thousandths):
    assert parse_thousandths(text) == thousandths


@pytest.mark.parametrize(
    "text", ["", "1K", "512GB", "1gi", "1,5", "1 Gi", "Gi", ".", "-1", "1e", "1e9999", "\u0661", "nan"]
)
def test_bad_quantities(text):
    with pytest.raises(InputError, match=r"not a quantity|negative"):
        parse_thousandths(text)


def test_amounts_round_up_and_are_capped():
    assert [to_amount("cpu", 1001), to_amount("memory", 1001), to_amount("memory", 10**30)] == [1001, 2, 2**63 - 1]


@pytest.mark.parametrize(("resource", "text"), [("cpu", "1500m"), ("cpu", "2"), ("memory", "1536Mi"), ("memory", "8G")])
def test_amounts_are_shown_as_they_were_written(resource, text):
    assert format_amount(resource, to_amount(resource, parse_thousandths(text))) == text


def test_durations_and_times():
    assert parse_duration("1h30m0.5s") == 5400.5
    assert parse_time("1970-01-01T02:00:01+02:00") == 1
    for parse, text in [(parse_duration, "5"), (parse_duration, "5 min"), (parse_time, "2026-06-01T12:00:00")]:
        with pytest.raises(InputError, match="is not a"):
            parse(text)
