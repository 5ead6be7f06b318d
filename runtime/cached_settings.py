"""Django's settings for the path of every call. Each read of the original runs Python code."""

from typing import Any

from django.conf import settings as django_settings
from django.core.signals import setting_changed


class _CachedSettings:
    def __getattr__(self, name: str) -> Any:
        value = getattr(django_settings, name)
        if django_settings.configured:
            setattr(self, name, value)
        return value


settings = _CachedSettings()
setting_changed.connect(lambda **_: vars(settings).clear(), weak=False)
