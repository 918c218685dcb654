"""The templates, and the words and links that they share. Everything that is put in a page is escaped."""

import re
from collections.abc import Mapping
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from gangline.formats.quantities import format_time
from gangline.formats.text import printable
from gangline.history.records import is_eviction
from gangline.model.names import natural_order
from gangline.model.pods import GangId
from gangline.render.listings import model_in_words, span_in_words
from gangline.render.messages import counted
from gangline.render.reason_lines import sentence
from gangline.serve.asking import link


def render(template: str, context: Mapping[str, object]) -> str:
    return _environment().get_template(f"{template}.html").render(context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("gangline.serve"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(link=link, job_link=_job_link, counted=counted, is_eviction=is_eviction)
    environment.filters.update(
        stamp=format_time,
        span=_span,
        figure=_figure,
        gpus=lambda amount: f"{_figure(amount)} GPU" + "s" * (amount != 1),
        model=model_in_words,
        sentence=sentence,
        spaced=_spaced,
        printable=printable,
        in_natural_order=lambda names: sorted(names, key=natural_order),
        twice=lambda value: (value, value),
    )
    return environment


def _job_link(gang: GangId) -> str:
    return link("job", name=gang, tie=gang.tie)


def _span(seconds: float) -> str:
    """To the minute, beyond the first, so that a page does not change at every refresh."""
    return re.sub(
        r"(?<=[a-z])(?=[0-9])", "\N{NO-BREAK SPACE}", span_in_words(seconds if seconds < 60 else seconds // 60 * 60)
    )


def _figure(amount: float) -> str:
    """With thousands apart, and with fewer decimals the larger it is."""
    places = 0 if abs(amount) >= 100 else 1 if abs(amount) >= 10 else 2
    text = f"{amount:,.{places}f}"
    return text.rstrip("0").rstrip(".") if places else text


def _spaced(code: str) -> str:
    """A code such as WaitingForRoom as words."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", code).capitalize()
