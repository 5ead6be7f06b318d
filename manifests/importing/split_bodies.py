"""Keeping the operator's restrictions when a whole-body argument is replaced by its fields."""

import re
from collections.abc import Collection

from acl.models import conditions_on
from connectors.http.operations import HttpOperation
from registry.specs import CapabilitySpec
from runtime.errors import ConfigError
from runtime.translation import gettext as _


def check_split_body(old: CapabilitySpec, new: CapabilitySpec, edited: Collection[str]) -> None:
    """Raise `ConfigError` if an edit or a rule relies on the argument that was the whole body."""
    if not (isinstance(old, HttpOperation) and isinstance(new, HttpOperation)):
        return
    if not (whole := old.body_from) or new.body_from:
        return
    name = re.escape(whole)
    reads = re.compile(rf"""\bargs\.{name}\b|["']{name}\\?["']""").search
    named = {"fixed": old.fixed, "aliases": old.aliases, "resources": old.resources.values()}
    users = [
        *(f"'{key}'" for key in ("input_schema", "send", "body_from") if key in edited),
        *(f"'{key}'" for key, names in named.items() if whole in names),
        *(
            f"'{key}'"
            for key in ("approval", "confirm", "context")
            if reads(old.model_dump_json(include={key}))
        ),
        *(
            _("the rule '%(rule)s'") % {"rule": rule}
            for rule, when in conditions_on(new.name).items()
            if reads(when)
        ),
    ]
    if users:
        raise ConfigError(
            _(
                "The fields of the argument '%(name)s' have become arguments, and these rely on"
                " the old form: %(users)s. The capability keeps working as it is. To take the "
                "new form, delete it, import again, and write your edits and rules for the new "
                "arguments."
            )
            % {"name": whole, "users": ", ".join(users)}
        )
