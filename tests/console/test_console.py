import secrets
from datetime import timedelta

import pytest
from axes.models import AccessAttempt
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from accounts.command_line import sign_in
from accounts.people import create_person
from acl.actions import create_key
from acl.models import Agent, Grant, Rule
from approvals.models import Ticket
from audit.models import CallRecord, Event
from console import arguments
from console.navigation import SIDEBAR, url_of
from gateway.models import Call
from registry.actions import save_entry
from registry.models import Capability, Connector, Secret
from runtime.actors import SystemActor
from runtime.errors import ConfigError
from tests.harness import RESET, TESTER
from tests.harness.console import Form, Visitor, fresh, page, session_of

PASSWORD = "correct horse battery"
MARKUP = "<img src=x onerror=alert(1)>"
SCHEMA = {
    "type": "object",
    "properties": {
        "amount": {"type": "number", "title": "Amount to refund"},
        "note": {"type": "string"},
    },
}


def unique(stem):
    return f"{stem}_{secrets.token_hex(4)}"


def make(model, **entry):
    entry = {"name": unique(model.__name__.lower()), **entry}
    return save_entry(model, entry, actor=TESTER, manifest="").target


@pytest.fixture
def visitor(gateway):
    return lambda *groups, **rights: Visitor(gateway).become(*groups, **rights)


@pytest.fixture
def operator(visitor):
    return visitor("operators")


@pytest.fixture
def connector(world):
    return world.connector()


@pytest.fixture
def capability(world):
    return lambda **keys: Capability.objects.get(name=world.read(unique("tool"), **keys))


@pytest.fixture
def call(world):
    """Declare a write with these keys, call it, and give the call's id."""

    def send(payload=None, metadata=None, **keys):
        name = world.write(input_schema=SCHEMA, **keys)
        return world.call(name, payload, metadata=metadata or {})["metadata"]["call_id"]

    return send


# People and logins


def log_in(gateway, name, password):
    return Visitor(gateway).submit("login/", {"username": name, "password": password})


def test_a_new_person_can_log_in(gateway):
    person = create_person(unique("ann"), PASSWORD, ["auditors"], actor=SystemActor("root"))
    assert "Busiest capabilities" in log_in(gateway, person.username, PASSWORD).text
    events = Event.objects.filter(subject=person.username).order_by("pk")
    assert [event.action for event in events] == ["person.create", "login.succeed"]


def test_a_misspelt_group_gets_its_nearest_spelling(gateway):
    with pytest.raises(ConfigError, match="Did you mean 'operators'"):
        create_person(unique("ann"), PASSWORD, ["operator"], actor=TESTER)


def test_a_group_that_a_capability_names_is_created_on_first_use(capability):
    capability(approval={"groups": [group := unique("finance")]})
    assert create_person(unique("ann"), PASSWORD, [group], actor=TESTER).groups.get().name == group


def test_a_weak_password_is_refused(gateway):
    with pytest.raises(ConfigError, match="too common"):
        create_person(unique("ann"), "password", actor=TESTER)


def test_a_taken_name_is_refused(operator):
    with pytest.raises(ConfigError, match="already"):
        create_person(operator.name.upper(), PASSWORD, actor=TESTER)


def test_a_password_typed_as_a_name_is_not_stored(gateway):
    before = Event.objects.filter(action="login.fail").count()
    log_in(gateway, typed := unique("hunter2"), "x")
    failures = Event.objects.filter(action="login.fail")
    assert failures.count() == before + 1
    assert typed not in f"{[*failures.values()]}{[*AccessAttempt.objects.values()]}{gateway.log()}"


def test_failed_logins_lock_both_endpoints_until_the_cool_off_ends(gateway):
    name = create_person(unique("ann"), PASSWORD, actor=TESTER).username
    with pytest.raises(ConfigError, match="Wrong"):
        sign_in(name, "guess")
    attempts = AccessAttempt.objects.filter(username=name)
    attempts.update(failures_since_start=4)
    log_in(gateway, name, "guess")
    assert log_in(gateway, name, PASSWORD).status_code == 429
    with pytest.raises(ConfigError, match="Too many"):
        sign_in(name, PASSWORD)
    attempts.update(attempt_time=timezone.now() - timedelta(minutes=16))
    assert sign_in(name, PASSWORD).name == name


@pytest.mark.parametrize(
    ("group", "titles"),
    [
        ("approvers", "Tickets"),
        ("finance", "Tickets"),
        ("auditors", "Call log, Event log, Seals"),
        (
            "operators",
            "Unknown outcomes, Connectors, Capabilities, Routes, Secrets, Agents, Rules, Keys, "
            "Temporary roles, Clients, Accounts, Allowances, Call log, Channels, Hooks",
        ),
    ],
)
def test_each_group_sees_and_opens_only_its_own_pages(visitor, group, titles):
    person = visitor(group)
    home = person.get("").text
    for one in (one for pages in SIDEBAR.values() for one in pages):
        allowed, url = one.title in titles.split(", "), url_of(one.model)
        assert (f'href="{url}"' in home) == allowed
        assert person.get(url.removeprefix("/admin/")).status_code == (200 if allowed else 403)


def test_an_auditor_changes_nothing(visitor):
    agent = make(Agent)
    auditor = visitor("auditors")
    for path in (page(agent), page(agent, "delete"), "acl/key/add/", page(auditor.person)):
        assert auditor.post(path, {"post": "yes"}).status_code == 403


def test_a_change_of_groups_is_audited(visitor, operator):
    visitor(superuser=True).submit(page(operator.person), {"groups": ["auditors"]})
    change = Event.objects.get(action="person.update", subject=operator.name).details
    assert (change["before"]["groups"], change["after"]["groups"]) == (["operators"], ["auditors"])


def test_changing_your_own_password_is_audited(gateway):
    ann, name = Visitor(gateway), create_person(unique("ann"), PASSWORD, actor=TESTER).username
    ann.submit("login/", {"username": name, "password": PASSWORD})
    new = dict.fromkeys(["new_password1", "new_password2"], PASSWORD[::-1])
    ann.post("password_change/", {"old_password": PASSWORD, **new})
    assert Event.objects.get(action="person.password", subject=name).actor == name


def test_a_superuser_cannot_lock_themselves_out(visitor):
    root = visitor(superuser=True)
    assert "lock yourself out" in root.submit(page(root.person), {"superuser": None}).text
    assert fresh(root.person).is_superuser


def test_adding_and_removing_a_group_is_audited(visitor):
    root, name = visitor(superuser=True), unique("team")
    root.submit("auth/group/add/", {"name": name})
    root.post(page(Group.objects.get(name=name), "delete"), {"post": "yes"})
    events = Event.objects.filter(subject=name, actor=root.name).order_by("pk")
    assert [event.action for event in events] == ["group.create", "group.remove"]


# Connectors, capabilities, agents and rules


def test_a_form_stores_what_a_manifest_would(operator, connector):
    fields = {
        "name": (name := unique("shop.refund")),
        "connector": connector.name,
        "method": "POST",
        "endpoint": "/refunds",
        "input_schema": "type: object\r\nproperties:\r\n  day: {enum: [no, 2027-01-01]}",
        "approval.groups": "finance\r\n\r\nlegal\r\n",
        "retry.max_attempts": "1",
    }
    operator.submit("registry/capability/add/", fields)
    assert Capability.objects.get(name=name).settings == {
        "connector": connector.name,
        "method": "POST",
        "endpoint": "/refunds",
        "input_schema": {"type": "object", "properties": {"day": {"enum": ["no", "2027-01-01"]}}},
        "approval": {"groups": ["finance", "legal"]},
        "retry": {"max_attempts": 1},
    }


def test_saving_a_form_unchanged_changes_nothing(operator, capability, upstream):
    awkward = "\n two lines\r\nand a space "
    for obj in (
        make(Connector, base_url=upstream.url, auth={"type": "api_key", "key_env": "TOKEN"}),
        capability(approval={}, enabled=False, description=awkward, output_schema={}, cost=0.1),
        capability(approval={"when": "true ||\nfalse"}, fixed={"id": 2**70, "text": awkward}),
        make(Agent, roles=["a", "b"], cost_budget={}, resource_hint={"site": [1, "1"]}),
        make(Rule, role="nobody", allow="nothing.*", effect=["write", "read"]),
    ):
        assert "Nothing changed." in operator.submit(page(obj)).text
        assert (fresh(obj).version, fresh(obj).edited_in_console) == (1, False)


def test_clearing_the_condition_keeps_the_approval(operator, capability):
    refund = capability(approval={"when": "args.amount > 5"})
    operator.submit(page(refund), {"approval.when": ""})
    assert fresh(refund).settings["approval"] == {}


def test_unticking_the_approval_removes_it(operator, capability):
    refund = capability(approval={"quorum": 2})
    operator.submit(page(refund), {"approval": None})
    assert "approval" not in fresh(refund).settings


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("endpoint", "/stock/{missing}"),
        ("input_schema", "{unclosed"),
        ("input_schema", "type: nonsense"),
        ("fixed", "[" * 5000),
        ("fixed", "a: *nowhere"),
        ("fixed", "a: 1\na: 2"),
        ("fixed", 'a: "\\ud800"'),
        ("fixed", "a: 1e999"),
        ("fixed", "? [a]\n: 1"),
        ("description", "a\0b"),
        ("timeout_ms", "soon"),
        ("approval.when", "args.amount >"),
        ("approval.groups", "two words"),
        ("retry.max_attempts", "21"),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_a_mistake_shows_beside_its_field(operator, capability, field, text):
    refund = capability()
    assert list(Form(operator.submit(page(refund), {field: text}).text).errors) == [field]
    assert fresh(refund).version == 1


def test_adding_a_taken_name_overwrites_nothing(operator, capability):
    refund = capability()
    fields = {"name": refund.name.upper(), "connector": refund.connector.name, "endpoint": "/x"}
    reply = operator.submit("registry/capability/add/", fields)
    assert "already exists" in Form(reply.text).errors["name"]
    assert fresh(refund).version == 1


def test_a_name_cannot_be_edited(operator):
    agent = make(Agent)
    operator.submit(page(agent), {"name": (other := unique("agent")), "roles": "clerk"})
    assert fresh(agent).entry() == {"name": agent.name, "roles": ["clerk"]}
    assert not Agent.objects.filter(name=other).exists()


def test_saving_over_a_newer_version_is_refused(operator):
    agent = make(Agent)
    opened = Form(operator.get(page(agent)).text).values
    make(Agent, name=agent.name, roles="theirs")
    assert "Someone changed this" in operator.post(page(agent), {**opened, "roles": "mine"}).text
    assert fresh(agent).settings == {"roles": ["theirs"]}


def test_key_env_cannot_be_set(operator, connector):
    operator.submit(page(connector), {"auth.type": "bearer", "auth.key_env": "TOKEN"})
    assert fresh(connector).version == 1


def test_a_connector_with_key_env_cannot_be_aimed_elsewhere(operator, upstream):
    connector = make(Connector, base_url=upstream.url, auth={"type": "bearer", "key_env": "TOKEN"})
    reply = operator.submit(page(connector), {"base_url": f"{upstream.url}/other"})
    assert "only by a manifest" in Form(reply.text).errors["base_url"]


def test_switching_off_is_recorded_for_manifests(operator):
    agent = make(Agent)
    operator.post("acl/agent/", {"action": "switch_off", "_selected_action": agent.pk})
    assert (fresh(agent).enabled, fresh(agent).switched_off) == (False, True)


def test_deleting_in_bulk_is_audited_and_takes_keys_along(operator):
    agents = [make(Agent), make(Agent)]
    create_key(agents[0], actor=TESTER)
    chosen = {"_selected_action": [agent.pk for agent in agents], "post": "yes"}
    operator.post("acl/agent/", {"action": "delete_selected", **chosen})
    removed = Event.objects.filter(action="agent.remove", actor=operator.name)
    assert {event.subject for event in removed} == {agent.name for agent in agents}


def test_a_connector_in_use_is_not_deleted(operator, capability):
    refund = capability()
    assert refund.name in operator.post(page(refund.connector, "delete"), {"post": "yes"}).text
    assert fresh(refund.connector)


def test_a_description_stays_text(operator):
    agent = make(Agent, description=f"</textarea>{MARKUP}")
    for path in (page(agent), f"acl/agent/?q={agent.name}"):
        html = operator.get(path).text
        assert "&lt;img" in html
        assert MARKUP not in html


def test_capabilities_are_filtered_by_effect_and_approval(operator, capability, connector):
    made = [capability(), capability(method="POST"), capability(method="POST", approval={})]
    query = {"q": connector.name, "effect": "write", "approval": "no"}
    listed = operator.get("registry/capability/", **query).text
    assert [one.name in listed for one in made] == [False, True, False]


def queries_of(person, path):
    client = Client(headers={"host": "localhost"})
    client.force_login(person)
    with CaptureQueriesContext(connection) as queries:
        assert client.get(path).status_code == 200
    return [query["sql"] for query in queries]


@pytest.mark.filterwarnings("ignore:No directory at")
def test_a_list_makes_no_query_for_each_row(operator, capability, connector):
    path = f"/admin/registry/capability/?q={connector.name}"
    capability()
    for_one = len(queries_of(operator.person, path))
    capability(), capability()
    assert len(queries_of(operator.person, path)) == for_one


@pytest.mark.parametrize(
    "path",
    [
        "acl/key/?digest__startswith=a",
        "acl/key/a%00/change/",
        "acl/agent/?owner__exact=%00",
        "acl/agent/x/change/",
        "registry/connector/add/?type=nonsense",
        "gateway/call/x/change/",
    ],
)
def test_a_nonsensical_address_is_refused(operator, path):
    assert operator.get(path).status_code in (400, 404)


# Secrets, keys and temporary roles


def test_a_secret_is_never_shown(operator, connector):
    fields = {"name": unique("token"), "value": (value := unique("value"))}
    refused = operator.submit("registry/secret/add/", fields)
    assert list(Form(refused.text).errors) == ["connectors"]
    stored = operator.submit("registry/secret/add/", {**fields, "connectors": connector.name})
    opened = operator.get(page(Secret.objects.get(name=fields["name"])))
    assert value not in refused.text + stored.text + opened.text


def test_a_key_is_shown_once_and_kept_nowhere(world, operator):
    agent = make(Agent)
    shown = operator.submit(f"acl/key/add/?agent={agent.name}")
    key = shown.text.partition('id="new-key">')[2].partition("<")[0]
    assert world.get("/tools", key).status_code == 200
    assert "no-store" in shown.headers["Cache-Control"]
    assert set(shown.cookies) <= {"csrftoken"}
    assert key not in str([session.get_decoded() for session in Session.objects.all()])
    assert key not in operator.get(page(agent.keys.get())).text


def test_a_revoked_key_stops_working(world, operator):
    operator.submit(page(world.key_record))
    assert world.get("/tools").status_code == 401


def test_a_temporary_role_is_granted_and_ended(operator):
    agent = make(Agent)
    operator.submit(f"acl/grant/add/?agent={agent.name}", {"role": "on_call", "reason": "Outage"})
    grant = Grant.objects.get(agent=agent, expires_at__gt=timezone.now())
    operator.submit(page(grant))
    assert fresh(grant).expires_at <= timezone.now()


@pytest.mark.parametrize("flag", ["is_active", "is_staff"])
def test_a_reactivated_person_must_log_in_again(operator, visitor, flag):
    colleague, person = visitor("operators"), User.objects.filter(pk=operator.person.pk)
    for _ in range(2):
        assert "login" not in operator.get("").url.path
        person.update(**{flag: False})  # No application code runs, as with plain SQL.
        person.update(**{flag: True})
        assert "login" in operator.get("acl/agent/").url.path
        operator.http.cookies.clear()
        operator.http.cookies.set("sessionid", session_of(operator.person))
    assert "login" not in colleague.get("").url.path


def test_logging_in_again_does_not_revive_a_copy_of_the_old_cookie(operator):
    browser = Client()
    browser.force_login(operator.person)
    operator.http.cookies.set("sessionid", browser.cookies["sessionid"].value)
    for active in (False, True):
        User.objects.filter(pk=operator.person.pk).update(is_active=active)
    browser.force_login(operator.person)
    assert "login" in operator.get("").url.path


# Tickets


def ticket_page(call_id):
    return f"approvals/ticket/{call_id}/change/"


def test_a_ticket_is_for_its_group_alone(visitor, call):
    call_id = call(approval={"groups": [group := unique("finance")]})
    member, outsider = visitor(group), visitor("approvers")
    assert call_id in member.get("approvals/ticket/").text
    assert call_id not in outsider.get("approvals/ticket/", show="all").text + outsider.get("").text
    assert outsider.post(ticket_page(call_id), {"decision": "approve"}).status_code == 404


def test_a_ticket_shows_its_arguments_whole_labelled_and_as_text(visitor, call):
    long = "word " * 2000
    call_id = call({"amount": 900, "note": f"{MARKUP}pay\u202e\ufe0fme {long}"}, sensitive=True)
    html = visitor("approvers").get(ticket_page(call_id)).text
    assert "Amount to refund" in html
    assert long in html
    assert "U+202E U+FE0F" in html
    assert "\u202e" not in html
    assert MARKUP not in html


def test_nested_arguments_take_their_labels_through_references():
    schema = {
        "properties": {"lines": {"items": {"$ref": "#/$defs/line"}}},
        "$defs": {"line": {"properties": {"sku": {"title": "Article"}}}},
    }
    rows = arguments.rows({"lines": [{"sku": "5", "a.b": 5}]}, schema)
    assert [(row.path, row.title, row.value, row.is_text) for row in rows] == [
        ("lines[0].sku", "Article", "5", True),
        ('lines[0]["a.b"]', "", "5", False),
    ]


def test_a_huge_list_is_one_complete_row():
    [row] = arguments.rows({"ids": list(range(1000))}, {})
    assert row.value == str(list(range(1000)))


def test_opening_a_link_decides_nothing(visitor, call):
    call_id = call(sensitive=True)
    visitor("approvers").get(ticket_page(call_id), decision="approve")
    assert Ticket.objects.get(pk=call_id).state == "open"


def test_a_rejection_shows_its_comment_and_sends_nothing(visitor, call, upstream):
    fields = {"decision": "reject", "comment": f"Too much {MARKUP}"}
    approver, ticket = visitor("approvers"), ticket_page(call(sensitive=True))
    approver.submit(ticket, fields)  # This leads to the next ticket, if one waits.
    html = approver.get(ticket).text
    assert "Too much &lt;img" in html
    assert "never sent" in html
    assert upstream.requests == []


def test_approving_twice_sends_once(visitor, call, world):
    call_id, approver = call(sensitive=True), visitor("approvers")
    approver.post(ticket_page(call_id), {"decision": "approve"})
    assert "already approved" in approver.post(ticket_page(call_id), {"decision": "approve"}).text
    assert world.get(f"/calls/{call_id}", wait=10).json()["code"] == 0
    assert len(world.sent) == 1


def test_nobody_approves_a_call_made_for_them(visitor, call):
    approver = visitor("approvers")
    call_id = call(metadata={"user_hint": approver.name}, sensitive=True)
    assert "on your behalf" in approver.post(ticket_page(call_id), {"decision": "approve"}).text
    assert Ticket.objects.get(pk=call_id).state == "open"


def test_a_ticket_that_needs_a_second_person_leaves_the_first_ones_inbox(visitor, call):
    call_id = call(approval={"quorum": 2})
    first, second = visitor("approvers"), visitor("approvers")
    first.submit(ticket_page(call_id), {"decision": "approve"})
    assert call_id not in first.get("approvals/ticket/").text
    assert call_id in second.get("approvals/ticket/").text


# Unknown outcomes and the logs


@pytest.mark.parametrize("outcome", ["succeeded", "failed"])
def test_an_unknown_outcome_is_settled_once(operator, call, upstream, outcome):
    upstream.reply(RESET)
    call_id = call()
    assert call_id in operator.get("gateway/call/").text
    operator.post(f"gateway/call/{call_id}/change/", {"outcome": outcome})
    again = operator.post(f"gateway/call/{call_id}/change/", {"outcome": "failed"})
    assert again.status_code == 200
    assert "Recorded" not in again.text
    assert Call.objects.get(pk=call_id).state == outcome


def test_a_call_is_found_by_each_filter(visitor, call):
    metadata = {"trace_id": unique("trace"), "user_hint": unique("user")}
    record = CallRecord.objects.get(call_id=call(metadata=metadata))
    auditor = visitor("auditors")

    def finds(**query):
        return page(record) in auditor.get("audit/callrecord/", **query).text

    assert finds(id=record.call_id)
    assert finds(id=record.trace_id, outcome="ok", since="2020-01-01T00:00")
    assert finds(agent=record.agent_name, user=record.user_id, capability=record.tool_name)
    assert not finds(id=record.trace_id, outcome="error")
    assert not finds(id=record.trace_id, until="2020-01-01T00:00")
    assert not finds(since="yesterday")


def test_the_log_shows_markup_as_text(visitor, call):
    call_id = call({"note": MARKUP}, {"user_hint": MARKUP, "session_id": MARKUP})
    auditor = visitor("auditors")
    for path in (page(CallRecord.objects.get(call_id=call_id)), f"audit/callrecord/?id={call_id}"):
        html = auditor.get(path).text
        assert "&lt;img" in html
        assert MARKUP not in html


def test_an_event_shows_before_and_after(visitor):
    agent = make(Agent, description="The old text")
    make(Agent, name=agent.name, description="The new text")
    html = visitor("auditors").get(page(Event.objects.filter(subject=agent.name).last())).text
    assert html.index("The old text") < html.index("The new text")


@pytest.mark.filterwarnings("ignore:No directory at")
@pytest.mark.parametrize("log", ["callrecord", "event"])
def test_a_log_is_never_read_whole(visitor, log):
    queries = queries_of(visitor("auditors").person, f"/admin/audit/{log}/")
    [query] = [sql for sql in queries if f"audit_{log}" in sql]
    assert query.endswith("LIMIT 50")


def test_not_even_a_superuser_edits_a_log(visitor):
    root = visitor(superuser=True)
    for view in ("change", "delete"):
        assert root.post(page(Event.objects.last(), view), {"post": "yes"}).status_code == 403
