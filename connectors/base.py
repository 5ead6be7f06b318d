"""The interface of a connector: its config, its operations, `send`, and the errors of `send`."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import Field, model_validator

from connectors.files import Files
from runtime import jsontext
from runtime.errors import ConfigError, Place, did_you_mean
from runtime.specs import FieldError, Label, Spec
from runtime.translation import gettext as _

Effect = Literal["read", "idempotent_write", "write"]
# The name of an environment variable.
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
# With these statuses, an upstream refuses one account and may well serve others.
ACCOUNT_STATUSES = (401, 403, 429)
# An error's text and its body are cut to this length, far past the part that anyone is shown.
MAX_ERROR_CHARS = 64 * 1024
_TAKES_NO_TOKEN = "this type of connector cannot use a connected account"


class Credential(Spec):
    """A reference to a secret. It never holds the value."""

    secret: Label | None = Field(None, description="The name of a stored secret.")
    key_env: Variable | None = Field(
        None, description="An environment variable of the gateway's processes."
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = (self.secret is not None) + (self.key_env is not None)
        if given > 1 or not (given or self.is_connected):
            raise FieldError(_("Give either 'secret' or 'key_env'."), ("secret",))
        return self

    @property
    def is_connected(self) -> bool:
        """Whether the credential that is sent comes from an account that a person connected."""
        return False


@dataclass(frozen=True, slots=True)
class AccountAuth:
    """The settings of a connector whose calls go out with an account that a person connected."""

    type: Literal["user_oauth", "user_token"]
    # Whether an operator connects one account for all callers.
    shared: bool = False
    # An MCP connector may leave out the next three, which are then discovered.
    authorize_url: str | None = None
    token_url: str | None = None
    client_id: str | None = None
    scope: str | None = None
    client_secret: Credential | None = None
    # Whether each account has a process of its own, whose failures say nothing about the others.
    own_process: bool = False


@dataclass(frozen=True, slots=True)
class AccountToken:
    """The access token of a connected account."""

    value: str = field(repr=False)
    # The id of the person whose account it is, or None for a shared account.
    person: int | None = None
    # It stays the same when the token is refreshed, and changes when an account is connected again.
    account: tuple[int, float] | None = None


class Config(Spec):
    """The keys that a type of connector adds to a connector's entry."""

    @model_validator(mode="after")
    def _can_use_its_accounts(self) -> Self:
        for key, value in self:
            if isinstance(value, Credential) and value.is_connected and not self.account_auth():
                message = _("Only http and mcp connectors take 'user_oauth' and 'user_token'.")
                raise FieldError(message, (key, "type"))
        return self

    @abstractmethod
    def origin(self) -> str:
        """Where requests go. A stored secret is sent only to the origin it was entered for."""

    def credentials(self) -> list[Credential]:
        return []

    def account_auth(self) -> AccountAuth | None:
        """How people connect their accounts, if this connector's calls need one."""
        return None

    def reads_host(self) -> bool:
        """Whether this uses the host's files, programs or variables. Only a manifest may do so."""
        return any(credential.key_env for credential in self.credentials())


class Operation(Spec):
    """The keys that a type of connector adds to a capability's entry."""

    # The key that names the `needed_arguments`. An error about one of them points to this key.
    template_key: ClassVar[str] = "connector"

    def default_effect(self) -> Effect:
        return "write"

    def needed_arguments(self) -> Collection[str]:
        """The arguments without which no request can be built."""
        return ()

    def path_arguments(self) -> Collection[str]:
        """The arguments that become part of a path, to be screened as such."""
        return ()

    def other_arguments(self) -> dict[str, Place]:
        """Other arguments that must be declared, each with the key that names it."""
        return {}


@dataclass(slots=True)
class Outbound:
    """One attempt at one call."""

    call_id: str
    arguments: dict[str, Any]
    is_write: bool
    seconds_left: float
    files: Files
    # Set when the caller reads a stream. Await it with each chunk, and return any final result.
    # When it is None, return the chunks as a list.
    emit: Callable[[Any], Awaitable[None]] | None = None
    # Set when the caller can put a question to its user, in these modes of MCP's elicitation. Await
    # it with the question's params. It returns the result, or None if no answer came.
    ask: Callable[[dict[str, Any]], Awaitable[dict[str, Any] | None]] | None = None
    question_modes: tuple[str, ...] = ()
    # Identifies the caller, so that two callers never share an upstream session. It is never sent.
    caller: tuple[object, ...] = ()
    # The caller's session, and the id of the connector's row. Neither is sent.
    session: str = ""
    connector: int = 0
    # Set for a connector that has an `account_auth`. Nothing that was opened with one account's
    # token may serve another account.
    token: AccountToken | None = None
    # Set for a connector that `calls_back`. It takes an agent's name and a request's body, and
    # returns the value of that request's Reach-Context header.
    context: Callable[[str, bytes], str] | None = None
    # `send` may set these three, to give the caller more than the data that it returns: MCP content
    # blocks, headers by their names in lower case, and a message in the gateway's own words.
    reply_content: list[Any] | None = None
    reply_headers: dict[str, str] | None = None
    reply_message: str = ""
    # An MCP tool's result as it came, with stored files in place of its Base64.
    reply_original: dict[str, Any] | None = None
    # `send` may set this to say whether a list that it returns holds the chunks of a stream. If it
    # is False, the list is not searched for a value that is split across its items.
    is_chunks: bool | None = None


@dataclass
class Discovery:
    """What an upstream offers, as entries of a manifest."""

    # For each operation's own stable id, a capability's entry with no `connector`. Its `name`
    # is unique here, and lacks the connector's prefix.
    capabilities: dict[str, dict[str, Any]]
    # For each operation that cannot be imported, the reason.
    skipped: dict[str, str] = field(default_factory=dict)
    # Keys for the connector's entry that the upstream's description gives.
    connector: dict[str, Any] = field(default_factory=dict)


class SendError(Exception):
    """Its subclass says how far the request got; the executor decides from that alone.

    The text is shown to the agent, so it names no address and holds no secret.
    """

    def __init__(
        self, message: str, *, transient: bool = True, retry_after: float | None = None
    ) -> None:
        super().__init__(message[:MAX_ERROR_CHARS])
        # Whether the same request might succeed later.
        self.transient = transient
        self.retry_after = retry_after
        # Whether the upstream itself said that it did nothing.
        self.refused = False
        # The status with which the upstream answered, if it did.
        self.status: int | None = None
        # The OAuth scopes that the upstream demanded, if it refused the token as too narrow.
        self.required_scope = ""


class NotSent(SendError):
    """The request was certainly not sent."""


class TooLarge(NotSent):
    """The arguments are more than this kind of request can hold."""

    def __init__(self, message: str) -> None:
        super().__init__(message, transient=False)


class PerhapsSent(SendError):
    """The request may have arrived, and no usable answer came back."""


class LostWithOneServer(PerhapsSent):
    """One of the upstream's servers failed and others remain, so its breaker does not count it."""


class Answered(SendError):
    """The upstream answered with an error. `refused` says that it definitely did nothing."""

    def __init__(self, status: int, body: str, retry_after: float | None = None) -> None:
        super().__init__(
            f"it answered with status {status}",
            transient=status == 429 or status >= 500,
            retry_after=retry_after,
        )
        self.status: int = status
        self.body = body[:MAX_ERROR_CHARS]
        self.refused = 400 <= status < 500


class ToolFailed(Answered):
    """The operation reported its own failure, perhaps after it had done some of its work."""

    def __init__(self, status: int, body: str) -> None:
        super().__init__(status, body)
        self.args = ("it reported an error",)
        self.refused = self.transient = False


class ChainCutOff(ToolFailed):
    """An agent could not answer, because a call of its own ended in CHAIN_TOO_DEEP."""

    def __init__(self) -> None:
        super().__init__(422, "")


def error_body(value: Any) -> str:
    """A JSON value as the body of an `Answered`."""
    text = value.text if isinstance(value, jsontext.LargeJson) else jsontext.dumps(value)
    return text[:MAX_ERROR_CHARS].decode(errors="ignore")


ConfigT = TypeVar("ConfigT", bound=Config)
OperationT = TypeVar("OperationT", bound=Operation)


class BaseConnector(ABC, Generic[ConfigT, OperationT]):
    """Subclass this, and name the class in the `agent_reach.connectors` entry point group."""

    config_type: ClassVar[type[Config]]
    operation_type: ClassVar[type[Operation]]
    # A plug-in runs code of its own in the gateway, so only a manifest may add one.
    console_may_add: ClassVar[bool] = False
    # Whether the upstream is an agent, which may call the gateway in turn.
    calls_back: ClassVar[bool] = False

    def __init__(self, config: ConfigT, reveal: Callable[[Credential], str]) -> None:
        """Runs off the event loop, once for each revision of the config or of its secrets."""
        self.config = config
        if config.account_auth() and type(self).with_token is BaseConnector.with_token:
            raise NotSent(_TAKES_NO_TOKEN)
        # Every form in which a secret is sent. All of them are redacted from replies and errors.
        self.secrets = [reveal(credential) for credential in config.credentials()]

    @abstractmethod
    async def send(self, operation: OperationT, outbound: Outbound) -> Any:
        """Make one attempt, never more. Return JSON data or raise a `SendError`."""

    def with_token(self, token: str) -> Self:
        """A copy whose `probe`, `discover` and `watch` run with a connected account's token.

        Without it they send no credential. The copy's `secrets` include the token, so redact with
        those. Closing the copy leaves this connector open.
        """
        raise NotSent(_TAKES_NO_TOKEN, transient=False)

    async def probe(self) -> None:
        """Test the connection without changing anything. Raises `SendError` if it fails."""
        raise NotSent("this type of connector has no test", transient=False)

    async def discover(self) -> Discovery:
        """Ask the upstream what it offers, or raise a `SendError`."""
        raise NotSent("this type of connector cannot list its operations", transient=False)

    async def close(self) -> None:
        """Release what `send` opened. Called when a newer revision has replaced this one."""


@cache
def connector_types() -> tuple[str, ...]:
    return tuple(sorted(entry_points(group="agent_reach.connectors").names))


@cache
def connector_class(kind: str) -> type[BaseConnector[Any, Any]]:
    if kind not in (types := connector_types()):
        fix = did_you_mean(kind, types) or " " + _("Use: %s.") % ", ".join(types)
        raise ConfigError(
            _("There is no connector type '%(type)s'.%(fix)s") % {"type": kind, "fix": fix},
            ("type",),
        )
    found: type[BaseConnector[Any, Any]] = entry_points(group="agent_reach.connectors")[kind].load()
    return found
