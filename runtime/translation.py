"""Translation for code that also runs where Django is not set up."""


def gettext(message: str) -> str:
    """A child process, and a command that talks to a remote gateway, get the English."""
    from django.apps import apps
    from django.utils import translation

    return translation.gettext(message) if apps.ready else message


def gettext_noop(message: str) -> str:
    """Mark a message for translation. Django's own function needs settings even for this."""
    return message
