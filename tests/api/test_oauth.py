"""The OAuth server for people's clients, one request at a time."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.contrib.auth.models import Permission, User
from django.utils import timezone

from accounts.actors import PersonActor
from acl.sign_in import jobs
from acl.sign_in.actions import end_connection
from acl.sign_in.models import AuthorizationCode, Client, ClientConnection
from api.oauth.views import REGISTRATIONS_A_MINUTE
from audit.models import Event
from runtime.actors import Forbidden
from tests.harness.oauth import CALLBACK, ManualClient, Person, query_of, reset_registration_limit
from tests.harness.world import error


@pytest.fixture(autouse=True)
def _may_register(gateway):
    reset_registration_limit()


@pytest.fixture
def kim(world):
    world.open_to_people()
    return world.member()


@pytest.fixture
def person(kim):
    return Person(kim)


@pytest.fixture
def client(gateway):
    return ManualClient(gateway)


@pytest.fixture
def works(world):
    name = world.read()
    return lambda tokens: world.call(name, key=tokens["access_token"])["code"] == 0


def refusal(response):
    assert response.status_code in (400, 401), response.text
    return response.json()["error"]


def events(user):
    return list(
        Event.objects.filter(subject=user.username, action__startswith="client.").order_by("id")
    )


def actions(user):
    return [event.action for event in events(user)]


def let_time_pass(user, seconds):
    for connection in user.client_connections.all():
        connection.refresh_times = [used - seconds for used in connection.refresh_times]
        connection.save()


def test_a_person_allows_a_client_which_then_calls_as_them(world, kim, person, client, works):
    returned = person.allow(client.authorization_url())
    answer = query_of(returned)
    assert returned.startswith(f"{CALLBACK}?")
    assert (answer["state"], answer["iss"]) == ("the state", world.gateway.url)
    assert not kim.client_connections.exists()

    reply = client.exchange(answer["code"])

    assert (reply.headers["Cache-Control"], reply.json()["scope"]) == ("no-store", "*")
    assert works(reply.json())
    assert world.records()[0].user_id == kim.username
    connection, [event] = kim.client_connections.get(), events(kim)
    assert (connection.client_name, connection.redirect_host) == ("Test client", "127.0.0.1")
    assert (event.action, event.actor) == ("client.allow", kim.username)
    assert (event.details["connection"], event.details["client_id"]) == (connection.id, client.id)


def test_denying_grants_nothing_and_tells_the_client(world, kim, person, client):
    answer = query_of(person.decide(client.authorization_url(), "deny").headers["Location"])
    assert (answer["error"], answer["state"]) == ("access_denied", "the state")
    assert (answer["iss"], "code" in answer) == (world.gateway.url, False)
    assert actions(kim) == ["client.deny"]
    assert not AuthorizationCode.objects.filter(person=kim).exists()


@pytest.mark.parametrize("changes", [{}, {"response_type": "token"}, {"prompt": "none"}])
def test_the_login_comes_before_anything_else(gateway, client, changes):
    url = client.authorization_url(**changes)
    login = gateway.http.get(url).headers["Location"]
    assert (login[0], gateway.url + query_of(login)["next"]) == ("/", url)


def test_consent_needs_the_pages_own_form(world, kim, person, client):
    form = {"decision": "allow", "agent": world.name}
    assert person.http.post(client.authorization_url(), data=form).status_code == 403
    page = person.open(client.authorization_url(**form))
    assert (page.status_code, page.headers["X-Frame-Options"], actions(kim)) == (200, "DENY", [])


def test_a_person_whom_no_agent_admits_is_told_so(world, kim, client):
    page = Person(world.person()).open(client.authorization_url())
    assert (page.status_code, "no agent is open to your groups" in page.text) == (403, True)


def test_a_person_chooses_among_the_agents_that_admit_them(world, kim, person, client):
    second = world.agent(name=f"{world.name}_b", sign_in={"groups": [world.name]}).name
    closed = world.agent(name=f"{world.name}_c", sign_in={"groups": ["nobody"]}).name
    url = client.authorization_url()
    page = person.open(url).text
    assert (second in page, closed in page) == (True, False)
    assert person.decide(url, "allow", agent=closed).status_code == 400

    client.exchange(query_of(person.allow(url, agent=second))["code"])
    assert kim.client_connections.get().agent.name == second


def test_a_clients_name_is_shown_as_plain_unverified_text(gateway, person):
    client = ManualClient(gateway, client_name="<b>Bank</b>\u202e\0\nof" + "x" * 500)
    page = person.open(client.authorization_url()).text
    assert "&lt;b&gt;Bank&lt;/b&gt; of" + "x" * 86 + "<" in page
    assert "It is not verified" in page


@pytest.mark.parametrize(
    "changes",
    [
        {"client_id": "unknown"},
        {"client_id": "a\0b"},
        {"client_id": None},
        {"client_id": "unknown", "response_type": "token"},
        {"redirect_uri": "https://other.example/callback"},
        {"redirect_uri": "https://other.example/callback", "response_type": "token"},
        {"redirect_uri": CALLBACK + "/more"},
        {"redirect_uri": CALLBACK + "?more"},
        {"redirect_uri": CALLBACK + "#more"},
        {"redirect_uri": "http://localhost:33418/callback"},
        {"redirect_uri": "http://other.example\\@127.0.0.1/callback"},
        {"redirect_uri": "http://127.0.0.1:99999/callback"},
        {"redirect_uri": [CALLBACK, "https://other.example/"]},
    ],
    ids=str,
)
def test_a_wrong_client_or_address_gets_a_page_and_no_redirect(person, client, changes):
    page = person.open(client.authorization_url(**changes))
    assert (page.status_code, 'id="back"' in page.text) == (400, False)


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"code_challenge": None, "code_challenge_method": None}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge": "short"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"response_type": '"é\0'}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
        ({"resource": "http://["}, "invalid_target"),
        ({"scope": "other.*"}, "invalid_scope"),
        ({"scope": "files:read"}, "invalid_scope"),
    ],
    ids=str,
)
def test_a_bad_request_goes_back_to_a_client_on_loopback(gateway, person, changes, code):
    client = ManualClient(gateway, token_endpoint_auth_method="client_secret_post")
    answer = query_of(person.open(client.authorization_url(**changes)).headers["Location"])
    assert (answer["error"], answer["state"], answer["iss"]) == (code, "the state", gateway.url)


def test_an_error_never_sends_the_browser_to_a_site_by_itself(gateway, person):
    client = ManualClient(gateway, redirect_uris=["https://app.example/back"])
    page = person.open(client.authorization_url(response_type="token"))
    assert page.status_code == 400
    assert 'href="https://app.example/back?error=unsupported_response_type' in page.text


@pytest.mark.parametrize(
    ("registered", "used", "shown"),
    [
        (CALLBACK, "http://127.0.0.1:50000/callback", "127.0.0.1"),
        ("http://localhost/cb", "http://localhost:1234/cb", "localhost"),
        ("http://[::1]:1/cb", "http://[::1]:2/cb", "::1"),
        ("http://127.0.0.1:33418", "http://127.0.0.1:50000/", "127.0.0.1"),
        ("https://app.example/cb?a=1", None, "app.example"),
        ("cursor://anysphere.cursor-mcp/oauth/callback", None, "cursor://anysphere.cursor-mcp"),
        ("vscode://vscode.mcp/callback", None, "vscode://vscode.mcp"),
        ("com.example.app:/callback", None, "com.example.app://"),
    ],
)
def test_the_addresses_of_real_clients_work(gateway, person, registered, used, shown):
    client = ManualClient(gateway, redirect_uris=[registered])
    client.redirect_uri = used or registered
    assert f'id="host">{shown}<' in person.open(client.authorization_url()).text
    returned = person.allow(client.authorization_url())
    assert returned.startswith(client.redirect_uri)
    assert client.exchange(query_of(returned)["code"]).status_code == 200


def test_only_loopback_may_change_its_port(gateway, person):
    client = ManualClient(gateway, redirect_uris=["https://app.example/cb"])
    url = client.authorization_url(redirect_uri="https://app.example:8443/cb")
    assert person.open(url).status_code == 400


def test_the_resource_is_the_gateway_however_it_is_written(gateway, person, client):
    tokens, url = client.connect(person, resource=None), gateway.url
    for ours in url, f"{url}/", f"{url}/mcp/", f"{url}/mcp?mode=search", url.upper(), [url, url]:
        assert person.open(client.authorization_url(resource=ours)).status_code == 200
        assert client.refresh(tokens, resource=ours).status_code == 200
    for other in f"{url}/other", f"{url}/mcp#a", "/mcp", f"{url}0", [url, "https://other.example"]:
        assert refusal(client.refresh(tokens, resource=other)) == "invalid_target"


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"code": "wrong"}, "invalid_grant"),
        ({"code_verifier": "w" * 43}, "invalid_grant"),
        ({"code_verifier": None}, "invalid_request"),
        ({"redirect_uri": "http://127.0.0.1:1/callback"}, "invalid_grant"),
        ({"resource": "https://other.example"}, "invalid_target"),
        ({"client_id": "unknown\0"}, "invalid_client"),
        ({"client_secret": "not for a public client"}, "invalid_client"),
        ({"cost_budget": "1"}, "invalid_request"),
        ({"scopes": "a.b"}, "invalid_request"),
    ],
    ids=str,
)
def test_a_wrong_exchange_grants_nothing_and_spoils_nothing(kim, person, client, changes, code):
    right = {"code": client.code(person)}
    assert refusal(client.exchange(**right | changes)) == code
    assert not kim.client_connections.exists()
    assert client.exchange(**right, scope="", client_info="1").status_code == 200


def test_another_client_cannot_use_a_code_or_a_token(gateway, person, client, works):
    other, tokens = ManualClient(gateway), client.connect(person)
    other.verifier = client.verifier
    assert refusal(other.exchange(client.code(person))) == "invalid_grant"
    assert refusal(other.refresh(tokens)) == "invalid_grant"
    assert refusal(other.post("revoke", token=tokens["refresh_token"])) == "invalid_grant"
    assert works(tokens)


def test_a_code_expires(kim, person, client):
    code = client.code(person)
    AuthorizationCode.objects.filter(person=kim).update(expires_at=timezone.now())
    assert refusal(client.exchange(code)) == "invalid_grant"


def test_reusing_a_code_ends_its_connection(kim, person, client, works):
    code = client.code(person)
    tokens = client.exchange(code).json()
    # Someone who has only seen the code cannot end the connection.
    assert refusal(client.exchange(code, code_verifier="w" * 43)) == "invalid_grant"
    assert works(tokens)

    assert refusal(client.exchange(code)) == "invalid_grant"
    assert not works(tokens)
    assert refusal(client.refresh(tokens)) == "invalid_grant"
    assert actions(kim) == ["client.allow", "client.reuse"]


def test_a_code_sent_many_times_at_once_is_exchanged_once(person, client):
    with ThreadPoolExecutor(6) as threads:
        replies = list(threads.map(client.exchange, [client.code(person)] * 6))
    assert sorted(reply.status_code for reply in replies) == [200, *[400] * 5]


def test_a_code_does_not_outlast_a_deactivation(kim, person, client):
    code = client.code(person)
    for active in False, True:
        User.objects.filter(pk=kim.pk).update(is_active=active)
    assert refusal(client.exchange(code)) == "invalid_grant"


def test_a_refresh_token_reused_within_a_minute_gives_the_same_successor(
    kim, person, client, works
):
    first = client.connect(person)
    second = client.refresh(first).json()
    third = client.refresh(second).json()
    let_time_pass(kim, 50)

    assert len({one["refresh_token"] for one in (first, second, third)}) == 3
    for used, successor in (first, second), (second, third):
        again = client.refresh(used).json()
        assert (again["refresh_token"], works(again)) == (successor["refresh_token"], True)


def test_later_reuse_ends_only_that_connection(kim, person, client, works):
    first, other = client.connect(person), client.connect(person)
    second = client.refresh(first).json()
    let_time_pass(kim, 50)
    # Neither a reuse nor the successor's own use gives the first token more time.
    assert client.refresh(first).status_code == 200
    third = client.refresh(second).json()
    let_time_pass(kim, 11)

    assert refusal(client.refresh(first)) == "invalid_grant"
    assert (refusal(client.refresh(third)), works(third)) == ("invalid_grant", False)
    assert works(other)
    assert actions(kim) == ["client.allow", "client.allow", "client.reuse"]


def test_an_altered_refresh_token_grants_nothing_and_ends_nothing(kim, person, client, works):
    first = client.connect(person)
    second = client.refresh(first).json()
    let_time_pass(kim, 61)
    token = second["refresh_token"]
    for altered in token.replace("_1_", "_0_"), token.replace("_1_", "_01_"), token[:-1], "é":
        assert refusal(client.refresh({"refresh_token": altered})) == "invalid_grant"
    assert works(client.refresh(second).json())
    assert not works({"access_token": token})


def test_a_token_newer_than_a_restored_database_is_refused(kim, person, client):
    second = client.refresh(client.connect(person)).json()
    kim.client_connections.update(refresh_number=0, refresh_times=[])
    assert refusal(client.refresh(second)) == "invalid_grant"


ENDINGS = {
    "deactivated": lambda world, kim: User.objects.filter(pk=kim.pk).update(is_active=False),
    "left the group": lambda world, kim: kim.groups.clear(),
    "agent closed": lambda world, kim: world.agent(),
    "agent off": lambda world, kim: world.open_to_people(enabled=False),
}


@pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS)
def test_no_token_is_issued_once_access_has_ended(world, kim, person, client, end):
    tokens, code = client.connect(person), client.code(person)
    end(world, kim)
    assert refusal(client.refresh(tokens)) == refusal(client.exchange(code)) == "invalid_grant"


def test_a_scope_limits_the_client_and_cannot_be_widened(world, person, client):
    a, b, other = world.read("in.a"), world.read("in.b"), world.read("other")

    def usable(tokens):
        return [n for n in (a, b, other) if not error(world.call(n, key=tokens["access_token"]))]

    scope = f"{world.name}.in.*"
    assert f">{scope}<" in person.open(client.authorization_url(scope=scope)).text
    tokens = client.connect(person, scope=f"offline_access {scope}")
    assert (tokens["scope"], usable(tokens)) == (scope, [a, b])
    assert refusal(client.refresh(tokens, scope=f"{world.name}.*")) == "invalid_scope"
    assert usable(client.refresh(tokens, scope=a).json()) == [a]
    for nothing_narrower in None, "", "openid", "*":
        again = client.refresh(tokens, scope=nothing_narrower).json()
        assert (again["scope"], usable(again)) == (scope, [a, b])
    assert usable(client.exchange(client.code(person), scope=b).json()) == [b]
    assert usable(ManualClient(world.gateway, scope=a).connect(person)) == [a]


@pytest.mark.parametrize("scope", ["", "openid profile email offline_access", "claudeai", "*"])
def test_the_scopes_that_stock_clients_send_work(person, client, works, scope):
    tokens = client.refresh(client.connect(person, scope=scope), scope=scope).json()
    assert (tokens["scope"], works(tokens)) == ("*", True)


def test_a_confidential_client_needs_its_secret(gateway, person):
    client = ManualClient(gateway, token_endpoint_auth_method=None)
    assert client.registered["token_endpoint_auth_method"] == "client_secret_basic"
    assert client.secret not in str(Client.objects.values().get(pk=client.id))
    tokens = client.connect(person)
    for wrong in {}, {"client_secret": "wrong"}, {"auth": (client.id, "")}:
        assert (
            refusal(client.refresh(tokens, **{"client_secret": None} | wrong)) == "invalid_client"
        )
    basic = {"client_id": None, "client_secret": None, "auth": (client.id, client.secret)}
    assert client.refresh(tokens, **basic).status_code == 200


def test_a_public_client_may_give_its_id_by_http_basic(person, client):
    tokens = client.connect(person)
    assert client.refresh(tokens, client_id=None, auth=(client.id, "")).status_code == 200


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_a_client_revokes_its_connection_with_either_token(kim, person, client, works, kind):
    tokens = client.connect(person)
    assert (client.post("revoke", token="unknown").status_code, works(tokens)) == (200, True)
    for _ in range(2):
        reply = client.post("revoke", token=tokens[kind], token_type_hint="access_token")
        assert reply.status_code == 200
    assert (works(tokens), refusal(client.refresh(tokens))) == (False, "invalid_grant")
    assert actions(kim) == ["client.allow", "client.revoke"]


def test_a_person_ends_their_own_connection_and_an_administrator_anyones(world, kim):
    administrator = world.person()
    administrator.user_permissions.add(Permission.objects.get(codename="delete_clientconnection"))
    for allowed in kim, administrator:
        world.sign_in(kim)
        connection = kim.client_connections.get()
        with pytest.raises(Forbidden):
            end_connection(connection, actor=PersonActor(world.member()))
        end_connection(connection, actor=PersonActor(allowed))
        assert (kim.client_connections.exists(), events(kim)[-1].actor) == (False, allowed.username)


@pytest.mark.parametrize(
    "uri",
    [
        "javascript:alert(1)",
        "JavaScript://app.example/%0aalert(1)",
        "data:text/html,hello",
        "file:///tmp/page",
        "blob:https://app.example/1",
        "ms-settings:network",
        "http://app.example/cb",
        "http://127.0.0.1.app.example/cb",
        "https://app.example/cb#part",
        "https://trusted.example@app.example/cb",
        "https://app.example\\.trusted.example/",
        "https://%61pp.example/",
        "https://аpp.example/",
        "https:///cb",
        "https://app.example/a\nb",
        "https://app.example/" + "x" * 1000,
        "/relative",
        "",
    ],
    ids=lambda uri: ascii(uri[:40]),
)
def test_an_unsafe_address_cannot_be_registered(gateway, uri):
    reply = gateway.http.post("/oauth/register", json={"redirect_uris": [CALLBACK, uri]})
    assert refusal(reply) == "invalid_redirect_uri"


@pytest.mark.parametrize(
    "changes",
    [
        {"redirect_uris": []},
        {"redirect_uris": CALLBACK},
        {"redirect_uris": [CALLBACK] * 21},
        {"client_name": 5},
        {"grant_types": ["client_credentials"]},
        {"token_endpoint_auth_method": "private_key_jwt"},
        {"scope": "a\0b"},
        {"padding": "x" * 20_000},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_bad_metadata_is_refused(gateway, changes):
    reply = gateway.http.post("/oauth/register", json={"redirect_uris": [CALLBACK]} | changes)
    assert refusal(reply) == "invalid_client_metadata"


@pytest.mark.parametrize("body", [b"", b"[]", b"\xff", b'{"a":' + b"[" * 9000], ids=len)
def test_a_registration_that_is_not_a_json_object_is_refused(gateway, body):
    assert refusal(gateway.http.post("/oauth/register", content=body)) == "invalid_client_metadata"


def test_a_client_cannot_choose_its_id_and_unknown_metadata_is_ignored(gateway):
    grants = ["authorization_code", "urn:ietf:params:oauth:grant-type:device_code"]
    asked = {"redirect_uris": [CALLBACK], "client_id": "mine", "grant_types": grants, "other": 1}
    reply = gateway.http.post("/oauth/register", json=asked)
    assert (reply.status_code, reply.json()["client_id"] == "mine") == (201, False)
    assert reply.json()["grant_types"] == ["authorization_code", "refresh_token"]


def test_registration_is_rate_limited(gateway):
    replies = [
        gateway.http.post("/oauth/register", json={"redirect_uris": [CALLBACK]})
        for _ in range(REGISTRATIONS_A_MINUTE + 1)
    ]
    reset_registration_limit()
    assert [reply.status_code for reply in replies] == [*[201] * REGISTRATIONS_A_MINUTE, 429]
    assert replies[-1].headers["Retry-After"] == "60"


def test_the_clean_up_removes_only_what_is_unused(gateway, kim, person):
    def ago(days):
        return timezone.now() - timedelta(days)

    new, abandoned, active, idle, forgotten = (ManualClient(gateway) for _ in range(5))
    tokens = active.connect(person)
    idle.connect(person), forgotten.code(person)
    Client.objects.filter(pk=abandoned.id).update(created_at=ago(8))
    Client.objects.filter(pk__in=[active.id, forgotten.id]).update(last_allowed_at=ago(366))
    AuthorizationCode.objects.filter(client=idle.id).update(expires_at=ago(2))
    kim.client_connections.update(created_at=ago(91))
    active.refresh(tokens)

    jobs.delete_unused()

    ids = [one.id for one in (new, abandoned, active, idle, forgotten)]
    assert {one.id for one in Client.objects.filter(pk__in=ids)} == {new.id, active.id, idle.id}
    assert ClientConnection.objects.get(person=kim).client_id == active.id
    assert AuthorizationCode.objects.get(person=kim).client_id == active.id
    assert events(kim)[-1].details["reason"] == "It was not used for 90 days."


def test_the_clean_up_bounds_the_clients_that_nobody_allowed(gateway, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_NEW_CLIENTS", 2)
    made = [ManualClient(gateway).id for _ in range(3)]
    jobs.delete_unused()
    assert {one.id for one in Client.objects.filter(last_allowed_at=None)} == set(made[1:])


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/oauth/token"),
        ("POST", "/oauth/register"),
        ("POST", "/oauth/revoke"),
        ("GET", "/.well-known/oauth-authorization-server"),
        ("GET", "/.well-known/oauth-protected-resource/mcp"),
    ],
)
def test_a_page_of_any_origin_may_call_the_endpoints_that_use_no_cookies(gateway, method, path):
    origin = {"Origin": "https://app.example"}
    preflight = gateway.http.options(path, headers=origin).raise_for_status()
    assert method in preflight.headers["Access-Control-Allow-Methods"]
    assert "Authorization" in preflight.headers["Access-Control-Allow-Headers"]
    for reply in preflight, gateway.http.request(method, path, headers=origin):
        assert reply.headers["Access-Control-Allow-Origin"] == "*"
        assert "Access-Control-Allow-Credentials" not in reply.headers


def test_the_consent_page_is_closed_to_other_origins(person, client):
    page = person.open(client.authorization_url(), headers={"Origin": "https://app.example"})
    assert "Access-Control-Allow-Origin" not in page.headers


def test_a_401_names_the_metadata_and_says_if_a_token_was_refused(gateway):
    challenge = f'Bearer resource_metadata="{gateway.url}/.well-known/oauth-protected-resource/mcp"'
    assert gateway.http.post("/mcp").headers["WWW-Authenticate"] == challenge
    refused = gateway.http.post("/mcp", headers={"Authorization": "Bearer old"})
    assert refused.headers["WWW-Authenticate"] == challenge + ', error="invalid_token"'
