"""A TLS context that trusts what kubectl trusts, made from certificates in memory."""

import os
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from gangline.formats.errors import InputError


@lru_cache(maxsize=8)
def tls_context(authority: bytes, insecure: bool, certificate: bytes, key: bytes) -> ssl.SSLContext:
    """The context for these PEM blocks. Connections are pooled by context, so the same blocks give the same one.

    With no authority, the system's are trusted.
    """
    if authority and insecure:
        raise InputError("its cluster has both a certificate-authority and insecure-skip-tls-verify")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the authority may be an intermediate
    context.hostname_checks_common_name = False
    if insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif not authority:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError):
            raise InputError("its certificate-authority holds no PEM certificate") from None
    if certificate:
        try:
            with _as_file(certificate) as certificate_file, _as_file(key) as key_file:
                context.load_cert_chain(certificate_file, key_file, password="")  # or OpenSSL would ask for one
        except OSError:
            raise InputError("its client certificate and key are not a matching pair in unencrypted PEM") from None
    return context


@contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """A path from which the data can be read once, since `ssl` takes a key in no other way.

    It names a pipe, so that no key is written to disk. Windows has no such paths, and gets a file for the moment.
    """
    if sys.platform == "win32":
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "pem")).write_bytes(data)
            yield str(file)
        return
    reader, writer = os.pipe()
    with open(reader, "rb"):  # noqa: PTH123 (a descriptor)
        with open(writer, "wb") as stream:  # noqa: PTH123
            os.set_blocking(writer, False)  # more than a pipe holds is an error, and not a hang
            stream.write(data)
        yield f"/dev/fd/{reader}"
