"""Validating and evaluating JMESPath expressions."""

from typing import Annotated, Any

import jmespath
from jmespath.exceptions import JMESPathError, UnknownFunctionError
from pydantic import AfterValidator

from runtime.translation import gettext as _


def pick(path: str, data: Any) -> Any:
    """The value at a JMESPath, or None when the data has another shape."""
    try:
        return jmespath.search(path, data)
    except (JMESPathError, TypeError, ValueError, OverflowError):
        return None


def checked(text: str) -> str:
    """`text`, if it is valid JMESPath. Raises `ValueError`."""
    try:
        parsed = jmespath.compile(text)
    except (JMESPathError, RecursionError) as error:
        raise ValueError(
            _("This is not valid JMESPath: %(error)s") % {"error": str(error).splitlines()[0]}
        ) from None
    try:
        parsed.search({})
    except UnknownFunctionError as error:
        raise ValueError(_("This is not valid JMESPath: %(error)s.") % {"error": error}) from None
    except JMESPathError:
        pass  # the expression is valid, but does not fit the empty object
    return text


Path = Annotated[str, AfterValidator(checked)]
