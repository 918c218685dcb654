"""Has an operator run a job again that is evicted whole, by a patch of its status. Nothing is owed afterwards."""

from http import HTTPStatus

from gangline.live.api import Api
from gangline.live.errors import ApiError
from gangline.live.logs import log
from gangline.live.outbox.owner_checks import current, holds
from gangline.live.owners import Owner


async def restart(api: Api, owner: Owner, dry_run: bool = False) -> None:
    """Patches the status, unless the row forbids it. It is a conflict if the job has changed since that was asked."""
    assert owner.restart
    found = await current(api, owner)
    if found is None or not holds(owner.restart.when, found):
        return
    patch = {"metadata": {"resourceVersion": found["metadata"]["resourceVersion"]}, "status": owner.restart.status}
    try:
        await api.patch(f"{owner.path}/status", patch, dry_run=dry_run)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        log.warning("cannot restart a job: it has gone, or its kind has no status subresource", job=owner.key)
