"""The ResourceClaimTemplate that NVIDIA's controller would make for a ComputeDomain in a manifest."""

from typing import Any

import msgspec
from msgspec import field

from gangline.formats.kubernetes import devices, wire

GROUP, KIND = "resource.nvidia.com", "ComputeDomain"
_CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"


class _Channel(wire.Wire):
    resource_claim_template: wire.Named = field(default_factory=wire.Named)


class _Spec(wire.Wire):
    channel: _Channel = field(default_factory=_Channel)


class _ComputeDomain(wire.Object):
    spec: _Spec = field(default_factory=_Spec)


def template_for(data: wire.Json) -> devices.ClaimTemplate | None:
    domain = wire.decode(data, _ComputeDomain)
    metadata, name = domain.metadata, domain.spec.channel.resource_claim_template.name
    opaque = {"driver": devices.COMPUTE_DOMAIN_DRIVER, "parameters": devices.channel_of(metadata.uid or metadata.name)}
    claim: dict[str, Any] = {
        "requests": [{"name": "channel", "exactly": {"deviceClassName": _CHANNEL_CLASS}}],
        "config": [{"opaque": opaque}],
    }
    made = {"metadata": {"name": name, "namespace": metadata.namespace}, "spec": {"spec": {"devices": claim}}}
    return wire.decode(msgspec.json.encode(made), devices.ClaimTemplate) if name else None
