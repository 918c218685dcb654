"""The settings that the page and the history go by: the scheduler's published ones, under the command's own."""

from collections.abc import Callable

from msgspec.structs import replace

from gangline.formats.errors import InputError
from gangline.live.api import Api
from gangline.live.logs import RecurringWarning
from gangline.live.publication import read_published, running_for
from gangline.model.settings import Settings

Choices = dict[str, object]  # fields of `Settings`


class SettingsInForce:
    """While no scheduler runs, or the API server does not answer, the last that were published still hold."""

    def __init__(self, api: Api, choose: Callable[[], Choices]) -> None:
        """`choose` reads the flags and the settings file, and is called at each look."""
        self.scheduler_runs: bool | None = None  # None if we may not know
        self._api, self._choose, self._choices = api, choose, choose()
        self._published: Settings | None = None
        self._others: set[str] = set()  # the leases of those that ran beside it, and so do not take its place
        self._warning = RecurringWarning("keeping the settings as they were")

    async def look(self) -> Settings:
        try:
            self._choices = self._choose()
        except InputError as error:
            self._warning.report(str(error))
        published = await read_published(self._api)
        running = [each for each in running_for(published or [], self._choices) if each.lease not in self._others]
        self._others.update(each.lease for each in running[1:])
        self.scheduler_runs = None if published is None else bool(running)
        if not running and self._published is None:
            running = running_for([each._replace(runs=True) for each in published or []], self._choices)
        if running:
            self._published = running[0].settings
        return replace(self._published or Settings(), **self._choices)
