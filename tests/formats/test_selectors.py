import pytest

from gangline.formats.errors import InputError
from gangline.formats.selectors import parse_selector
from gangline.model.selectors import matches

LABELS = {"pool": "gpu", "example.com/gen": "3", "empty": ""}


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("pool=gpu", True),
        (" pool == gpu , !spot", True),
        ("pool!=gpu", False),
        ("zone!=a", True),
        ("pool in (cpu, gpu),example.com/gen>2", True),
        ("pool notin(gpu)", False),
        ("example.com/gen<3", False),
        ("empty=,pool", True),
    ],
)
def test_selectors_mean_what_they_do_to_kubectl(text, holds):
    assert matches(parse_selector(text), LABELS) is holds


@pytest.mark.parametrize(
    "text", ["", "pool=gpu,", "pool: gpu", "pool in gpu", "a>b", "a in (b c)", "'pool=gpu'", "a" * 20_000]
)
def test_what_is_no_selector_is_refused(text):
    with pytest.raises(InputError, match="selector"):
        parse_selector(text)
