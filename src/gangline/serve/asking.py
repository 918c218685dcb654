"""One request, as the views take it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

from gangline.formats.errors import InputError
from gangline.formats.text import printable
from gangline.history.database import Database
from gangline.model.listings import Filter
from gangline.model.queues import queues_below
from gangline.serve.access import HIDDEN, Viewer
from gangline.serve.board import Board
from gangline.serve.findings import USUAL_KEY, Listing

T = TypeVar("T")
Context = dict[str, object]  # what a template is given

_ROWS_PER_PAGE = 100
_MAX_VALUE = 600


class NotFoundError(InputError):
    """What was asked for does not exist, or is not for this viewer."""


@dataclass(frozen=True)
class Page(Generic[T]):
    """Some rows of a long list."""

    rows: Sequence[T]
    first: int  # counted from 1
    total: int
    previous: str
    next: str


class Asking(NamedTuple):
    """A request for a view: by whom, with which parameters, and what there is to answer from."""

    view: str
    query: Mapping[str, str]
    viewer: Viewer
    board: Board
    listing: Listing
    database: Database | None

    def get(self, name: str) -> str:
        return printable(self.query.get(name, "").strip()[:_MAX_VALUE])

    def choice(self, name: str, choices: Sequence[str]) -> str:
        """A parameter that must be one of these. The first is the default."""
        if (value := self.get(name) or choices[0]) not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}")
        return value

    def link(self, view: str | None = None, **changes: object) -> str:
        """A link with this request's parameters, some of them changed.

        It is relative, so the site can be at any path.
        """
        return link(self.view if view is None else view, **{**self.query, **changes})

    def filter(self) -> Filter:
        below = queues_below(self.get("queue"), [each.queue for each in self.listing.report.queues])
        return Filter(self.get("namespace"), self.get("queue"), self.get("user"), self.get("model"), below)

    def page(self, rows: Sequence[T], parameter: str = "page", size: int = _ROWS_PER_PAGE) -> Page[T]:
        text, last = self.get(parameter), max(-(-len(rows) // size), 1)
        number = min(max(int(text), 1), last) if text.isascii() and text.isdigit() else 1
        previous, following = (
            self.link(None, **{parameter: n}) if 1 <= n <= last else "" for n in (number - 1, number + 1)
        )
        return Page(rows[(number - 1) * size : number * size], (number - 1) * size + 1, len(rows), previous, following)

    def without_names(self, text: str) -> str:
        """The text, less each `namespace/name` that is not for this viewer."""
        if self.viewer.visible is None:
            return text
        sees, namespaces = self.viewer.sees, self.listing.namespaces
        for gang in self.listing.oddly_named:
            text = text if sees(gang.namespace) else text.replace(str(gang), HIDDEN)
        return USUAL_KEY.sub(lambda key: HIDDEN if key[1] in namespaces and not sees(key[1]) else key[0], text)


def link(view: str, /, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value}, safe="/", errors="replace")
    return (view or "./") + f"?{query}" * bool(query)
