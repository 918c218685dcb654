"""Kubeconfig files, found and merged by kubectl's rules. They are only ever read."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml
from msgspec import Struct, field

from gangline.formats.errors import InputError, concerning
from gangline.formats.kubernetes import wire
from gangline.formats.sources.contents import read_up_to

_MAX_MIB = 16


class _Variable(Struct):
    name: str
    value: str = ""


class Exec(Struct, rename="camel"):
    """How to run an exec plugin."""

    api_version: str = ""
    command: str = ""
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class _ProviderConfig(Struct, rename="kebab"):
    """It has no field for the refresh token, which is therefore never sent anywhere."""

    id_token: str = ""


class _AuthProvider(Struct):
    name: str = ""
    config: _ProviderConfig = field(default_factory=_ProviderConfig)


class User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: _AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _Extension(Struct):
    name: str = ""
    extension: Any = None


class Cluster(Struct, rename="kebab"):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[_Extension] = []


class _Context(Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Named(Struct):
    """An entry of any of the three lists."""

    name: str = ""
    cluster: Cluster = field(default_factory=Cluster)
    user: User = field(default_factory=User)
    context: _Context = field(default_factory=_Context)


class _File(Struct, rename="kebab"):
    kind: str = ""
    api_version: str = field(default="", name="apiVersion")
    current_context: str = ""
    clusters: list[_Named] = []
    users: list[_Named] = []
    contexts: list[_Named] = []


class Selection(NamedTuple):
    """A context's name, cluster, user and namespace. Their paths are absolute."""

    context: str
    cluster: Cluster
    user: User
    namespace: str


class Kubeconfig:
    """The file given, or else those of $KUBECONFIG, or else ~/.kube/config. Only the first of these must exist."""

    def __init__(self, given: Path | None) -> None:
        listed = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")  # noqa: PTH111 (it never raises)
        self._paths = [given] if given else [Path(name) for name in dict.fromkeys(listed.split(os.pathsep)) if name]
        self._is_given = given is not None
        self._pipes: dict[Path, _File] = {}  # which can be read only once

    def __str__(self) -> str:
        return f"kubeconfig {os.pathsep.join(map(str, self._paths))}"

    def select(self, context: str | None) -> Selection | None:
        """Reads the files, and returns this context or the current one, or None if there is neither.

        The first file to set `current-context` wins, and so does the first to define a name, with its whole entry.
        """
        files = [self._read(path) for path in self._paths if self._is_given or not _is_missing(path)]
        name = context or next((file.current_context for file in files if file.current_context), None)
        if name is None:
            return None
        with concerning(f"{self} cannot be used"):
            chosen = _first("context", name, (file.contexts for file in files)).context
            if not chosen.cluster:
                raise InputError(f"its context {name} names no cluster")
            cluster = _first("cluster", chosen.cluster, (file.clusters for file in files)).cluster
            users = [file.users for file in files]
            if cluster.server.startswith("http://") or not chosen.user:  # as through `kubectl proxy`: it needs none
                users.append([_Named(chosen.user)])
            return Selection(name, cluster, _first("user", chosen.user, users).user, chosen.namespace)

    def why_nothing_is_selected(self) -> str:
        if all(map(_is_missing, self._paths)):
            return f"{self}: No such file or directory"
        return f"{self} has no current-context"

    def _read(self, path: Path) -> _File:
        if path in self._pipes:
            return self._pipes[path]
        with concerning(f"kubeconfig {path}"):
            text = bytes(read_up_to(path, _MAX_MIB << 20, f"it is longer than {_MAX_MIB} MiB"))
        with concerning(f"kubeconfig {path} cannot be used"):
            file = _decode(text)
        _make_paths_absolute(file, path.absolute().parent)
        if path.is_fifo():
            self._pipes[path] = file
        return file


def _is_missing(path: Path) -> bool:
    """A file that is there but cannot be read is not skipped, since the next might name another cluster."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _first(what: str, name: str, lists: Iterable[list[_Named]]) -> _Named:
    for entries in lists:
        for entry in entries:
            if entry.name == name:
                return entry
    raise InputError(f"it has no {what} named {name}")


def _decode(text: bytes) -> _File:
    """The first document of JSON or YAML. An error quotes no line, as any may hold a secret."""
    try:
        document = msgspec.json.encode(next(yaml.load_all(text, yaml.CSafeLoader), None) or {})
    except yaml.MarkedYAMLError as error:
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"broken YAML{place}: {error.problem}") from None
    except (yaml.YAMLError, TypeError, ValueError, LookupError, AttributeError, RecursionError):
        raise InputError("it is not YAML or JSON in UTF-8 or UTF-16") from None
    file = wire.decode(document, _File)
    if file.kind not in ("Config", "") or file.api_version not in ("v1", ""):
        raise InputError(f"it is a {file.kind[:40]!r} of {file.api_version[:40]!r}, and not a 'Config' of 'v1'")
    for what, entries in (("clusters", file.clusters), ("users", file.users), ("contexts", file.contexts)):
        names = set()
        for entry in entries:
            if entry.name in names:
                raise InputError(f"two of its {what} are named {entry.name}")
            names.add(entry.name)
    return file


def _make_paths_absolute(file: _File, folder: Path) -> None:
    def absolute(path: str) -> str:
        return path and os.path.normpath(folder / path)

    for cluster in (entry.cluster for entry in file.clusters):
        cluster.certificate_authority = absolute(cluster.certificate_authority)
    for user in (entry.user for entry in file.users):
        user.token_file = absolute(user.token_file)
        user.client_certificate, user.client_key = absolute(user.client_certificate), absolute(user.client_key)
        if user.exec and os.sep in user.exec.command:  # a bare name is looked up on PATH
            user.exec.command = absolute(user.exec.command)
