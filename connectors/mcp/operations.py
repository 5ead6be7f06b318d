"""The manifest keys of an MCP connector's capabilities."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from connectors.base import Effect, Operation
from connectors.http.specs import HEADER_NAME
from connectors.mcp import uri_templates
from connectors.mcp.protocol import Message
from runtime import jsontext
from runtime.errors import Place
from runtime.specs import FieldError, Spec

# A capability has exactly one of these keys.
KINDS = ("tool", "uri", "uri_template", "prompt")


class Listing(Spec):
    """What a client's list shows of a resource, a template or a prompt."""

    name: str = Field("", description="A resource's name. By default, the capability's.")
    title: str = Field("", description="A name for people to read.")
    mime_type: str = Field("", description="The type of a resource's content.")


class McpOperation(Operation):
    template_key: ClassVar[str] = "uri_template"

    tool: str = Field("", description="The tool's name on the server.")
    uri: str = Field("", description="In place of a tool: the URI of a resource.")
    uri_template: str = Field(
        "", description="In place of a tool: a resource template. Its variables are arguments."
    )
    prompt: str = Field("", description="In place of a tool: the prompt's name on the server.")
    listing: Listing = Field(default_factory=Listing)
    param_headers: dict[Annotated[str, Field(pattern=HEADER_NAME)], list[str]] = Field(
        {}, description="For each Mcp-Param header that the tool needs, the path to its argument."
    )

    @field_validator("uri_template")
    @classmethod
    def _template_is_usable(cls, text: str) -> str:
        uri_templates.parse(text)
        return text

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if len(given := [kind for kind in KINDS if getattr(self, kind)]) != 1:
            message = "Give one of 'tool', 'uri', 'uri_template' and 'prompt'."
            raise FieldError(message, (given[-1] if given else "tool",))
        return self

    @property
    def template(self) -> uri_templates.UriTemplate:
        return uri_templates.parse(self.uri_template)

    def default_effect(self) -> Effect:
        return "write" if self.tool else "read"

    def needed_arguments(self) -> Collection[str]:
        return [variable.name for variable in self.template.variables if variable.required]

    def path_arguments(self) -> Collection[str]:
        return [variable.name for variable in self.template.variables if variable.in_path]

    def other_arguments(self) -> dict[str, Place]:
        return {variable.name: ("uri_template",) for variable in self.template.variables}

    def request(self, arguments: dict[str, Any]) -> tuple[str, Message]:
        """The method and the params of the request that makes this call."""
        if self.tool:
            return "tools/call", {"name": self.tool, "arguments": arguments}
        texts = {name: as_text(value) for name, value in arguments.items() if value is not None}
        if self.prompt:
            return "prompts/get", {"name": self.prompt, "arguments": texts}
        return "resources/read", {"uri": self.uri or self.template.expand(texts)}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else jsontext.dumps(value).decode()
