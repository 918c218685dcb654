"""Finds Kubernetes' programs: in $KUBEBUILDER_ASSETS, then on PATH, then in our cache, installing them there once."""

import asyncio
import fcntl
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from gangline.formats.errors import InputError

KUBERNETES_VERSION = "1.34.3"
_HELM_VERSION = "4.2.0"


@dataclass(frozen=True)
class Bundle:
    """Packages that are installed together, in a folder of their own, when one of their programs is first wanted."""

    title: str
    folder: str
    packages: tuple[str, ...]
    size: str


_CONTROL_PLANE = Bundle(
    f"etcd and Kubernetes {KUBERNETES_VERSION}",
    f"kubernetes-{KUBERNETES_VERSION}",
    (f"kubernetes-server=={KUBERNETES_VERSION}", f"kubernetes-client=={KUBERNETES_VERSION}", "etcd"),
    "160 MB to download, 700 MB on disk",
)
_HELM = Bundle(
    f"Helm {_HELM_VERSION}",
    f"helm-{_HELM_VERSION}",
    (f"kubernetes-helm=={_HELM_VERSION}",),
    "15 MB to download, 60 MB on disk",
)


def find_binary(name: str) -> Path:
    """The path of a program, which is installed if it is missing. Call it outside an event loop, as that needs one."""
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if found := (assets and shutil.which(name, path=assets)) or shutil.which(name):
        return Path(found)
    bundle = _HELM if name == "helm" else _CONTROL_PLANE
    return installed(name, bundle, f", or put {bundle.title} on PATH or in $KUBEBUILDER_ASSETS") / "bin" / name


def installed(wanted: str, bundle: Bundle, elsewhere: str = "", caches: Path | None = None) -> Path:
    """The bundle's folder in the cache, which has the wanted program. `elsewhere` ends the advice if that fails."""
    cache = Path(caches or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gangline"
    prefix = cache / bundle.folder
    complete = prefix / "complete"
    if complete.exists() and (prefix / "bin" / wanted).exists():
        return prefix
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (complete.exists() and (prefix / "bin" / wanted).exists()):
                shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted install left
                asyncio.run(_install(wanted, bundle, prefix, cache / "downloads", elsewhere))
                complete.touch()
    except OSError as error:
        raise InputError(f"cannot install {wanted} into {cache}: {error.strerror}") from None
    return prefix


async def _install(wanted: str, bundle: Bundle, prefix: Path, downloads: Path, elsewhere: str) -> None:
    try:
        import rattler
    except ImportError:
        raise InputError(f"{wanted} is not installed. Install gangline with its `sandbox` extra{elsewhere}") from None
    print(f"Installing {bundle.title} from conda-forge into {prefix} (once: {bundle.size})", file=sys.stderr)
    try:
        records = await rattler.solve(
            ["conda-forge"],
            bundle.packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty())
    except Exception as error:  # rattler's errors share no other base class
        raise InputError(
            f"cannot install from conda-forge: {str(error).splitlines()[0]}. Try again{elsewhere}"
        ) from None
    shutil.rmtree(downloads, ignore_errors=True)
