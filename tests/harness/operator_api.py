"""A client of the operator API."""

from django.contrib.auth.models import User

from accounts.actors import PersonActor
from accounts.models import Scope
from accounts.tokens import create_token
from runtime.actors import GATEWAY


def console_superuser():
    """An actor with every right, and no access to the host."""
    return PersonActor(User(username="tester", is_superuser=True))


class Operator:
    """Sends requests as a person, with a token of their own. By default it has every scope."""

    def __init__(self, gateway, person, *scopes, **terms):
        self.gateway, self.person = gateway, person
        self.row, self.token = create_token(
            person, actor=GATEWAY, scopes=scopes or Scope.values, **terms
        )

    def request(self, method, path, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.token}", **(headers or {})}
        return self.gateway.http.request(method, f"/api/v1/{path}", headers=headers, **options)

    def get(self, path, /, **params):
        return self.request("GET", path, params=params or None)

    def post(self, path, /, **body):
        return self.request("POST", path, json=body)

    def put(self, path, /, **body):
        return self.request("PUT", path, json=body)

    def patch(self, path, /, **body):
        return self.request("PATCH", path, json=body)

    def delete(self, path):
        return self.request("DELETE", path)

    def all(self, path, /, **params):
        """Every row of a list, from all its pages."""
        rows, page = [], self.get(path, **params)
        while True:
            assert page.status_code == 200, page.text
            rows += page.json()["results"]
            if not (following := page.json()["next"]):
                return rows
            page = self.get(following.partition("/api/v1/")[2])
