"""Django's settings, drawn from the environment and the state folder."""

import json
import os
import sys
import warnings
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import dj_database_url
from django.utils.functional import lazy

from reach_project import home
from runtime.errors import ConfigError
from runtime.redis_url import RedisUrl

BASE_DIR = Path(__file__).resolve().parent.parent
MIB = 1024 * 1024


def _number(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip() or str(default)
    if not text.isdecimal():
        raise ConfigError(f"{variable} must be a whole number, such as {default}; it is {text!r}.")
    return int(text)


def _choice(variable: str, default: str, choices: tuple[str, ...]) -> str:
    text = os.environ.get(variable, "").strip() or default
    if text.lower() not in choices:
        raise ConfigError(f"{variable} must be one of {', '.join(choices)}; it is {text!r}.")
    return text.lower()


def _flag(variable: str, *, default: bool) -> bool:
    return _choice(variable, str(default), ("true", "false")) == "true"


def _storage() -> object:
    """An error does not quote the value, since it may hold a password."""
    try:
        return json.loads(os.environ.get("REACH_STORAGE", "").strip() or "null")
    except ValueError as error:
        raise ConfigError(f"REACH_STORAGE must be JSON: {error}.") from None


REACH_PUBLIC_URL = (os.environ.get("REACH_PUBLIC_URL") or "http://127.0.0.1:8710").rstrip("/")
REACH_EGRESS_ALLOW = os.environ.get("REACH_EGRESS_ALLOW", "").replace(",", " ").split()
REACH_CLIENT_DOCUMENTS = _flag("REACH_CLIENT_DOCUMENTS", default=True)
REACH_API_HOST_ACCESS = _flag("REACH_API_HOST_ACCESS", default=False)
REACH_METRICS_TOKEN = os.environ.get("REACH_METRICS_TOKEN", "")
REACH_MAX_REQUEST_BYTES = _number("REACH_MAX_REQUEST_BYTES", 4 * MIB)
REACH_MAX_HEADER_BYTES = _number("REACH_MAX_HEADER_BYTES", 64 * 1024)
REACH_MAX_ANONYMOUS_BYTES = _number("REACH_MAX_ANONYMOUS_BYTES", 64 * 1024)
REACH_MAX_BYTES_IN_FLIGHT = _number("REACH_MAX_BYTES_IN_FLIGHT", 80 * MIB)
REACH_IDLE_TIMEOUT_S = max(1, _number("REACH_IDLE_TIMEOUT_S", 30))
REACH_LOGIN_FAILURES_PER_ADDRESS = _number("REACH_LOGIN_FAILURES_PER_ADDRESS", 20)
REACH_MAX_REPLY_BYTES = _number("REACH_MAX_REPLY_BYTES", 32 * MIB)
REACH_MAX_FILE_BYTES = _number("REACH_MAX_FILE_BYTES", 100 * MIB)
# With 0, the limit depends on the free disk: see gateway/results/quota.py.
REACH_MAX_STORED_BYTES = _number("REACH_MAX_STORED_BYTES", 0)
REACH_MAX_MANIFEST_BYTES = _number("REACH_MAX_MANIFEST_BYTES", 50 * MIB)
REACH_MAX_DEPTH = _number("REACH_MAX_DEPTH", 64)
REACH_MAX_OPEN_TICKETS = _number("REACH_MAX_OPEN_TICKETS", 1000)
REACH_QUERIES_PER_MINUTE = _number("REACH_QUERIES_PER_MINUTE", 3000)
REACH_CALL_RETENTION_DAYS = max(1, _number("REACH_CALL_RETENTION_DAYS", 7))
REACH_AUDIT_RETENTION_DAYS = _number("REACH_AUDIT_RETENTION_DAYS", 0)
REACH_SEARCH_MODEL = os.environ.get("REACH_SEARCH_MODEL") or (
    "Xenova/all-MiniLM-L6-v2,ibm-granite/granite-embedding-107m-multilingual"
)
REACH_SEARCH_KEY = os.environ.get("REACH_SEARCH_KEY", "")
REACH_AUDIT_FILE = os.environ.get("REACH_AUDIT_FILE", "")
REACH_AUDIT_URL = os.environ.get("REACH_AUDIT_URL", "")
REACH_AUDIT_AUTHORIZATION = os.environ.get("REACH_AUDIT_AUTHORIZATION", "")

# Lazy, so that tools which only read the settings create no state folder.
SECRET_KEY = lazy(home.secret_key, str)()
DATABASE_URL = home.database_url()
REDIS_URL = home.redis_url()

DATABASES = {"default": dj_database_url.parse(DATABASE_URL)}
DATABASES["default"]["DISABLE_SERVER_SIDE_CURSORS"] = True  # a pooler cannot keep them
DATABASES["default"].setdefault("OPTIONS", {}).setdefault("connect_timeout", 3)
_STATE_FOLDER_STORAGE = {
    "BACKEND": "django.core.files.storage.FileSystemStorage",
    "OPTIONS": {"location": home.folder() / "files", "directory_permissions_mode": 0o700},
}
STORAGES = {
    "default": _storage() or _STATE_FOLDER_STORAGE,
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "console",
    "accounts",
    "accounts.connected",
    "accounts.providers",
    "unfold.apps.BasicAppConfig",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "allauth.account",
    "allauth.mfa",
    "axes",
    "guardian",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "gateway",
    "gateway.remote_agents",
    "search",
    "approvals",
    "approvals.notifications",
    "acl",
    "acl.sign_in",
    "registry",
    "registry.importers",
    "audit",
    "runtime",
]
# The console's stack. The agents' endpoints skip it: see api/asgi.py.
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "console.site.csp_middleware",
    "console.submissions.SubmissionMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "console.time_zones.middleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "reach_project.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [BASE_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
TIME_ZONE = "UTC"
DATA_UPLOAD_MAX_NUMBER_FIELDS = 25_000  # an import has a box to tick for each operation
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True
# Under ASGI, Django reads each of WhiteNoise's files whole and says so. They are small.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")
UNFOLD = {
    "SITE_TITLE": "Agent-Reach",
    "SITE_HEADER": "Agent-Reach",
    "SITE_SYMBOL": "hub",
    "SITE_URL": None,
    "SITE_FAVICONS": [{"rel": "icon", "href": "/static/console/icon.svg"}],
    "SHOW_LANGUAGES": True,
    "SHOW_HISTORY": False,
    "STYLES": ["/static/console/console.css"],
    "SCRIPTS": ["/static/console/double_clicks.js", "/static/console/time_zone.js"],
}
FORMAT_MODULE_PATH = "console.formats"
# This is a path and not a name, so that the event loop can use it without importing every view.
LOGIN_URL = "/admin/login/"
LOGIN_REDIRECT_URL = "admin:index"

_public = urlsplit(REACH_PUBLIC_URL)
ALLOWED_HOSTS = [_public.hostname or "", "localhost", "127.0.0.1", "[::1]"]
CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc}"]
SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _public.scheme == "https"
SECURE_SSL_HOST = _public.netloc
# The schema is not redirected, like the agents' endpoints, which skip the middleware.
SECURE_REDIRECT_EXEMPT = [r"^openapi\.json$"]
SECURE_HSTS_SECONDS = 365 * 24 * 3600 if SECURE_SSL_REDIRECT else 0
SECURE_HSTS_INCLUDE_SUBDOMAINS = True
# Joining the browsers' preload list is hard to undo, and is for the domain's owner to decide.
SILENCED_SYSTEM_CHECKS = ["security.W021"]
SESSION_COOKIE_AGE = 12 * 3600
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
    "guardian.backends.ObjectPermissionBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
# None of django-allauth's URLs is included. The pages in console/login/ call its code.
SOCIALACCOUNT_ADAPTER = "accounts.providers.oidc.SocialAccountAdapter"
MFA_ADAPTER = "accounts.mfa_adapter.MfaAdapter"
MFA_TOTP_ISSUER = "Agent-Reach"
MFA_TOTP_TOLERANCE = 1
MFA_RECOVERY_CODE_DIGITS = 12
ANONYMOUS_USER_NAME = None
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
# By the pair: behind a proxy all share one address, and by name alone anyone could lock you out.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_USERNAME_CALLABLE = "accounts.logins.attempted_name"
AXES_LOCKOUT_CALLABLE = "console.site.locked_out"
AXES_SENSITIVE_PARAMETERS = ["username", "ip_address", "code", "state", "credential"]
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_DISABLE_ACCESS_LOG = True
AXES_ENABLE_ADMIN = False

REST_FRAMEWORK = {
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.JSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Agent-Reach",
    "DESCRIPTION": "Each call is authorised, validated, limited, approved if need be and audited.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
    "POSTPROCESSING_HOOKS": ["api.openapi.add_components"],
}

_redis = RedisUrl.parse(REDIS_URL)
CELERY_BROKER_URL = _redis.broker_url()
CELERY_BROKER_TRANSPORT_OPTIONS = _redis.broker_options()
# A primary that was demoted answers with errors. The worker must then reconnect, and not exit.
CELERY_BROKER_CHANNEL_ERROR_RETRY = True
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_DEFAULT_QUEUE = "reach"
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_BEAT_SCHEDULE = {"tidy": {"task": "gateway.tidy", "schedule": 600}}

_log_format = _choice(
    "REACH_LOG_FORMAT", "text" if sys.stderr.isatty() else "json", ("json", "text")
)
_log_level = _choice(
    "REACH_LOG_LEVEL", "warning", ("debug", "info", "warning", "warn", "error", "critical")
).upper()
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "text": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"},
        "json": {"()": "runtime.logs.JsonFormatter"},
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": _log_format}},
    # Libraries stay at warnings: below that, some log the URLs and values that they are given.
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        "uvicorn": {"handlers": [], "level": "WARNING", "propagate": True},
        "uvicorn.access": {"handlers": [], "propagate": False},
        **{
            package: {"level": _log_level}
            for package in ("reach_project", "api", "manifests", "search", "gateway", "connectors")
        },
    },
}
