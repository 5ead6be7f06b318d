"""The manifest keys of an HTTP connector's capabilities."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from connectors.base import Effect, Operation
from connectors.http.replies import is_credential_header
from connectors.http.specs import HEADER_NAME, RESERVED_HEADERS, Headers
from runtime.errors import Place
from runtime.jmespaths import Path
from runtime.specs import FieldError, Label, Spec
from runtime.translation import gettext as _

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
WITHOUT_BODY = frozenset({"GET", "HEAD", "DELETE"})
_DELIMITED = ("spaceDelimited", "pipeDelimited", "tabDelimited")
STYLES = {
    "path": ("simple", "label", "matrix", "json", *_DELIMITED),
    "query": ("form", "deepObject", "json", *_DELIMITED),
    "header": ("simple", "json", *_DELIMITED),
    "cookie": ("form", "json"),
    "body": ("form", "deepObject", "json", "file", *_DELIMITED),
}


def _upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


def _not_a_credential(name: str) -> str:
    if is_credential_header(name):
        raise ValueError(
            _("'%(name)s' may hold a credential, so it is never given to an agent.")
            % {"name": name}
        )
    return name


Method = Annotated[
    Literal["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"], BeforeValidator(_upper)
]
ReplyHeader = Annotated[str, Field(pattern=HEADER_NAME), AfterValidator(_not_a_credential)]


class Placement(Spec):
    to: Literal["path", "query", "header", "cookie", "body"]
    name: str | None = Field(None, min_length=1, description="By default, the argument's.")
    style: str | None = Field(None, description="One of OpenAPI's styles, or json, or file.")
    explode: bool | None = Field(None, description="By default, true for the style 'form' alone.")

    @model_validator(mode="after")
    def _style_fits_the_place(self) -> Self:
        if self.style and self.style not in STYLES[self.to]:
            raise FieldError(
                _("In a %(place)s, use one of: %(styles)s.")
                % {"place": self.to, "styles": ", ".join(STYLES[self.to])},
                ("style",),
            )
        return self


class HttpOperation(Operation):
    template_key = "endpoint"

    method: Method = "GET"
    endpoint: str = Field(description="A path such as /stock/{sku}; {sku} takes that argument.")
    body: Literal["json", "form", "multipart", "xml", "raw", "none"] | None = Field(
        None, description="By default none for GET, HEAD and DELETE, and else json."
    )
    body_from: str | None = Field(
        None, description="The argument that is the whole body. The rest then go to the query."
    )
    content_type: str | None = Field(
        None, pattern=r"^[!-~]+/[ -~]+$", description="In place of the body's usual one."
    )
    xml_root: str = Field(
        "xml", pattern=r"^[^\W\d][\w.:-]*$", description="The outermost element of an XML body."
    )
    send: dict[str, Placement] = Field(
        {}, description="For an argument: {to: query, name: another, style: form, explode: false}."
    )
    headers: Headers = Field({}, description="Sent with each request, over the connector's.")
    credential_in: Literal["header", "query", "body"] | None = Field(
        None, description="Also send the credential here, named as in the connector's auth."
    )
    profile: Label | None = Field(
        None, description="One of the connector's profiles: another server, or other credentials."
    )
    error_when: Path | None = Field(None, description="In place of the connector's.")
    reply_headers: list[ReplyHeader] = Field(
        [], description="Headers of the reply to give the agent, besides Link and Location."
    )

    @property
    def body_kind(self) -> str:
        bare = self.method in WITHOUT_BODY and self.body_from is None
        return self.body or ("none" if bare else "json")

    @field_validator("endpoint")
    @classmethod
    def _is_a_path(cls, endpoint: str) -> str:
        if re.match(r"\w+://|//", endpoint):
            raise ValueError(_("Give a path here; the host belongs in the connector's base_url."))
        if re.search(r"[{}#\s]", PLACEHOLDER.sub("", endpoint)):
            raise ValueError(_("An endpoint holds no spaces, no '#', and braces only as {name}."))
        if ".." in re.split(r"[/\\]", unquote(endpoint)):
            raise ValueError(_("An endpoint stays under the base URL: remove the '..'."))
        return endpoint if endpoint[:1] in ("", "/", "?") else f"/{endpoint}"

    @model_validator(mode="after")
    def _arguments_have_a_place(self) -> Self:
        kind = self.body_kind
        if kind == "raw" and not self.body_from:
            raise FieldError(_("Name the argument that is the raw body in 'body_from'."), ("body",))
        if kind == "none" and self.body_from:
            raise FieldError(_("'body: none' leaves no body to fill. Remove one."), ("body_from",))
        if kind == "multipart" and self.content_type:
            raise FieldError(_("A multipart body sets its own type."), ("content_type",))
        has_fields = kind != "none" and not self.body_from
        if self.credential_in == "body" and not has_fields:
            raise FieldError(_("This request has no body made of fields."), ("credential_in",))
        for argument, placement in self.send.items():
            place, name = ("send", argument), placement.name or argument
            if (placement.to == "path") != (argument in self.needed_arguments()):
                raise FieldError(
                    _("Only an argument in the endpoint goes 'to: path', and it must."), place
                )
            if placement.to == "body" and not has_fields:
                raise FieldError(_("This request has no body made of fields. Set 'body'."), place)
            if placement.to in ("header", "cookie") and not re.fullmatch(HEADER_NAME, name):
                raise FieldError(
                    _("'%(name)s' cannot be the name of a %(place)s.")
                    % {"name": name, "place": placement.to},
                    place,
                )
            if placement.to == "header" and name.lower() in RESERVED_HEADERS:
                raise FieldError(_("The gateway sets '%(name)s' itself.") % {"name": name}, place)
        return self

    def default_effect(self) -> Effect:
        return "read" if self.method in ("GET", "HEAD") else "write"

    def needed_arguments(self) -> list[str]:
        return PLACEHOLDER.findall(self.endpoint)

    def path_arguments(self) -> list[str]:
        return PLACEHOLDER.findall(self.endpoint.partition("?")[0])

    def other_arguments(self) -> dict[str, Place]:
        places: dict[str, Place] = {argument: ("send", argument) for argument in self.send}
        return places | {self.body_from: ("body_from",)} if self.body_from else places
