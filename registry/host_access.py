"""Limits on entries that use the gateway's host: its environment, files, programs and code.

Only a manifest may add such an entry or change where it points, and its actor needs host access.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from django.utils.translation import gettext as _

from connectors.base import connector_class, connector_types
from registry.models import Capability, ConfigObject, Connector
from registry.specs import ConnectorSpec, capability_spec
from runtime.actors import Forbidden

WHO_HAS_IT = (
    "Through the API, only a superuser may use the commands, handlers, variables and files of the "
    "gateway's host, and only if the server has REACH_API_HOST_ACCESS=true."
)


class NeedsHost(Forbidden):
    """Its message is for the console. The API adds `WHO_HAS_IT`."""


def check(stored: ConfigObject | None, model: type[ConfigObject], spec: Any) -> None:
    """Raise `NeedsHost` if saving `spec` over the stored object needs access to the host."""
    if model is Connector:
        _check_connector(stored and stored.spec(), spec)
    elif model is Capability:
        _check_capability(stored, spec)
    elif variables := _variables(spec.document()):
        _check_variables(stored, spec, variables)


def _check_connector(before: Any, spec: ConnectorSpec) -> None:
    keys = (*connector_class(spec.type).config_type.model_fields, "type")
    uses_host = _uses_host(spec) or (before and _uses_host(before))
    if uses_host and (key := _first_changed(keys, before, spec)):
        raise NeedsHost(
            _(
                "A connector that reads from the gateway's host or runs code there is set up and "
                "aimed only by a manifest. In place of key_env, use a stored secret here."
            ),
            (key,),
        )


def _uses_host(spec: ConnectorSpec) -> bool:
    return spec.reads_host() or not connector_class(spec.type).console_may_add


def _check_capability(stored: ConfigObject | None, spec: Any) -> None:
    """The operation of an in-process handler or a plug-in says which code runs."""
    kind = next(connector_class(k) for k in connector_types() if type(spec) is capability_spec(k))
    keys = (*kind.operation_type.model_fields, "connector")
    if not kind.console_may_add and (key := _first_changed(keys, stored and stored.spec(), spec)):
        raise NeedsHost(_("Only a manifest says what code runs in the gateway."), (key,))


def _check_variables(stored: Any, spec: Any, variables: dict[str, Any]) -> None:
    """A channel, hook or identity provider uses the values of its variables at its origin."""
    if not (
        stored
        and _variables(stored.settings) == variables
        and stored.spec().origin() == spec.origin()
    ):
        message = _("Its secrets come from the environment, so only a manifest can aim it.")
        key = next((key for key in ("issuer", "url") if hasattr(spec, key)), "server")
        raise NeedsHost(message, (key,))


def _variables(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key.endswith("_env") and value}


def _first_changed(keys: Iterable[str], before: Any, spec: Any) -> str | None:
    changed = (k for k in keys if before is None or getattr(before, k, None) != getattr(spec, k))
    return next(changed, None)
