"""A server on the official `mcp` package, with that package's OAuth server. It takes a port."""

import secrets
import sys
import time

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken


class Provider:
    """Each authorization is granted at once, to a new user."""

    def __init__(self):
        self.clients, self.issued = {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex(16)
        self.issued[code] = AuthorizationCode(
            code=code,
            client_id=client.client_id,
            expires_at=time.time() + 60,
            subject=secrets.token_hex(4),
            **params.model_dump(exclude={"state"}),
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self._find(code, AuthorizationCode)

    async def load_refresh_token(self, client, token):
        return self._find(token, RefreshToken)

    async def load_access_token(self, token):
        return self._find(token, AccessToken)

    async def exchange_authorization_code(self, client, code):
        return self._issue(self.issued.pop(code.code))

    async def exchange_refresh_token(self, client, token, scopes):
        return self._issue(self.issued.pop(token.token))

    async def revoke_token(self, token):
        del self.issued[token.token]

    def _find(self, value, kind):
        return found if isinstance(found := self.issued.get(value), kind) else None

    def _issue(self, grant):
        kept = grant.model_dump(include={"client_id", "scopes", "resource", "subject"})
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.issued[access] = AccessToken(token=access, **kept)
        self.issued[refresh] = RefreshToken(token=refresh, **kept)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


def main(port):
    url = f"http://127.0.0.1:{port}"
    auth = AuthSettings(
        issuer_url=url,
        resource_server_url=f"{url}/mcp",
        validate_token_resource=True,
        required_scopes=["notes"],
        client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["notes"]),
        revocation_options=RevocationOptions(enabled=True),
    )
    server = MCPServer("notes", log_level="ERROR", auth=auth, auth_server_provider=Provider())

    @server.tool()
    def whoami() -> dict[str, str]:
        """Name the user."""
        return {"user": get_access_token().subject}

    server.run("streamable-http", host="127.0.0.1", port=port)


if __name__ == "__main__":
    main(int(sys.argv[1]))
