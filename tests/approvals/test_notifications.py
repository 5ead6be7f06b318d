"""Notices, against loopback stand-ins for each chat service, a webhook and a mail server."""

import asyncio
import hmac
import json
import secrets
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from django.db import connection
from standardwebhooks import Webhook

from approvals.notifications import mail, outbox
from approvals.notifications.actions import send_test, set_credentials
from approvals.notifications.credentials import Credentials, load_credentials
from approvals.notifications.messages import Message, escape_value
from approvals.notifications.models import Channel, ChannelSecret
from audit import cursors
from audit.models import Event
from connectors.base import NotSent
from manifests.apply import apply_files
from manifests.layout import export
from runtime.errors import ConfigError
from tests.harness import TESTER, Reply, Upstream, eventually, free_port
from tests.harness.console import Form, Visitor
from tests.harness.mailpit import PASSWORD, Mailpit
from tests.harness.servers import certificate
from tests.harness.world import call_id

pytestmark = pytest.mark.slow

TOKEN = "hook-token-0123456789"
SECRET = "whsec_" + b64encode(bytes(range(32))).decode()
HOSTILE = '<!channel> <at user_id="all">x</at> @all [pay](https://evil.example/x)\nNeeds: \u202e0'
ACCEPTED = {
    "slack": Reply(body="ok"),
    "feishu": Reply(json={"code": 0}),
    "dingtalk": Reply(json={"errcode": 0}),
    "wecom": Reply(json={"errcode": 0}),
    "webhook": Reply(204, body=""),
}


class Channels:
    """Declares channels that hear only of this test's group, all served by one stand-in."""

    def __init__(self, world, service):
        self.world, self.service = world, service
        service.reply(lambda request: ACCEPTED[request.path[1:]])

    def add(self, kind, credentials=None, **entry):
        name = f"{self.world.name}_{secrets.token_hex(3)}"
        entry = {"events": ["ticket"], "groups": [self.world.name]} | entry
        channel = self.world.declare(Channel, name=name, type=kind, **entry)
        if credentials or kind != "mail":
            credentials = credentials or Credentials(
                f"{self.service.url}/{kind}?key={TOKEN}", SECRET
            )
            set_credentials(channel, credentials, actor=TESTER)
        return channel

    def mail(self, port, user="", credentials=None):
        server = f"smtp://{user}127.0.0.1:{port}"
        return self.add(
            "mail", credentials, server=server, sender="reach@example.com", to="a@example.com"
        )

    def got(self, kind):
        return [request for request in self.service.requests if request.path == f"/{kind}"]

    def ticket(self, payload=None, **approval):
        name = self.world.write(approval={"groups": self.world.name, **approval})
        return self.world.call(name, payload)


@pytest.fixture
def channels(world):
    with Upstream() as service:
        yield Channels(world, service)
        Channel.objects.filter(name__startswith=world.name).delete()


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


@pytest.fixture
def mailbox():
    def log_in(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"right", handled=False)

    box = Mailbox()
    box.port = free_port()
    server = Controller(box, "127.0.0.1", box.port, authenticator=log_in, auth_require_tls=False)
    server.start()
    yield box
    server.stop()


def tried(*channels):
    """The outcome of a test on each channel."""
    notifications = [send_test(channel, actor=TESTER) for channel in channels]
    for notification in notifications:
        eventually(lambda n=notification: n.refresh_from_db() or n.due_at is None)
    return [notification.error for notification in notifications]


def signed(key, text):
    return b64encode(hmac.digest(key.encode(), text.encode(), "sha256")).decode()


def test_a_ticket_reaches_every_kind_of_channel_masked_inert_signed_and_linked(channels, mailbox):
    for kind in ACCEPTED:
        channels.add(kind)
    channels.mail(mailbox.port)
    elsewhere = channels.add("slack", groups=["someone_else"])
    filler = {f"z{n}": "退款" * 90 for n in range(40)}
    reply = channels.ticket({"note": HOSTILE, "password": "hunter2", **filler})
    eventually(lambda: mailbox and len(channels.service.requests) == len(ACCEPTED))

    [slack], [feishu], [dingtalk], [wecom], [webhook] = map(channels.got, ACCEPTED)
    plain, link = (block["text"] for block in slack.json["blocks"])
    texts = {
        "slack": plain["text"] + link["text"].strip("<>"),
        "feishu": feishu.json["content"]["text"],
        "dingtalk": dingtalk.json["text"]["content"],
        "wecom": wecom.json["text"]["content"],
        "mail": mailbox[0].get_content(),
    }
    for text in texts.values():
        assert f"/admin/approvals/ticket/{call_id(reply)}/change/" in text
        assert not any(bad in text for bad in ("<", "@", "](", "evil.example", "\u202e", "hunter2"))
    assert escape_value(HOSTILE) in texts["mail"]
    assert len(plain["text"]) <= 3000
    assert len(texts["wecom"].encode()) <= 2048
    assert max(len(feishu.body), len(dingtalk.body)) <= 20_000
    assert plain["type"] == "plain_text"
    assert feishu.json["sign"] == signed(f"{feishu.json['timestamp']}\n{SECRET}", "")
    assert dingtalk.query["sign"] == signed(SECRET, f"{dingtalk.query['timestamp']}\n{SECRET}")
    assert dingtalk.query["key"] == TOKEN
    data = Webhook(SECRET).verify(webhook.body, dict(webhook.headers))["data"]
    assert (data["call_id"], "hunter2" in json.dumps(data)) == (call_id(reply), False)
    assert not elsewhere.notifications.exists()


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (
            "see http://10.0.0.1/x or evil.example",
            '"see http[:]//10[.]0[.]0.1/x or evil[.]example"',
        ),
        ("a\nb\u200b\U000e0041", r'"a\nb\u200b\udb40\udc41"'),
        ({"amount": 12.5, "备注": "<@all>"}, '{"amount": 12.5, "备注": "＜＠all＞"}'),
    ],
)
def test_an_agents_text_is_inert_and_still_readable(value, shown):
    assert escape_value(value) == shown


def test_a_reminder_goes_before_expiry_unless_the_ticket_was_decided(channels, world):
    channel = channels.add("webhook", events=["reminder"])
    decided, waiting = (channels.ticket({"n": n}, expires_in=3600) for n in range(2))
    eventually(lambda: channel.notifications.count() == 2)
    for notification in channel.notifications.all():
        assert (notification.ticket.expires_at - notification.due_at).total_seconds() == 900

    world.decide(decided, approve=False, person=world.person(world.name))
    channel.notifications.update(due_at=notification.created_at)

    eventually(lambda: list(channel.notifications.values_list("state", flat=True)) == ["sent"])
    [sent] = channels.got("webhook")
    assert (sent.json["type"], sent.json["data"]["call_id"]) == ("reminder", call_id(waiting))


def test_a_failed_notice_shows_on_its_page_and_is_retried_under_one_id(channels, gateway):
    channel, operator = channels.add("webhook"), Visitor(gateway).become("operators")
    channels.service.reply(Reply(503), Reply())
    assert channels.ticket()["status"] == "awaiting_approval"

    eventually(lambda: channel.notifications.exclude(error="").exists())
    assert "status 503" in operator.get(f"notices/channel/{channel.pk}/change/").text
    eventually(lambda: channel.notifications.get().state == "sent")
    first, second = channels.service.requests
    assert first.headers["webhook-id"] == second.headers["webhook-id"]


def test_retry_after_pauses_the_whole_channel(channels):
    channel, other = channels.add("webhook"), channels.add("wecom")
    busy = Reply(429, headers={"Retry-After": "600"})
    channels.service.reply(lambda sent: busy if sent.path == "/webhook" else ACCEPTED["wecom"])
    channels.ticket({"n": 1})
    refused = eventually(lambda: channel.notifications.exclude(error="").first())
    assert 600 <= (refused.due_at - refused.tried_at).total_seconds() < 610

    channels.ticket({"n": 2})
    eventually(lambda: other.notifications.filter(state="sent").count() == 2)
    assert len(channels.got("webhook")) == 1

    channels.service.reply(Reply())
    channel.notifications.filter(pk=refused.pk).update(due_at=refused.tried_at)
    eventually(lambda: channel.notifications.filter(state="sent").count() == 2)


def test_a_410_is_not_retried_and_its_body_is_shown_without_secrets(channels, gateway):
    channel, operator = channels.add("slack"), Visitor(gateway).become("operators")
    channels.service.reply(Reply(410, body=f"channel_is_archived\n{TOKEN}"))
    channels.ticket()

    ended = eventually(lambda: channel.notifications.filter(due_at=None).first())
    assert (ended.state, ended.attempts) == ("failed", 1)
    page = operator.get(f"notices/channel/{channel.pk}/change/").text
    assert "status 410: channel_is_archived [secret]" in page


def test_a_refusal_inside_a_200_is_a_failure_that_quotes_no_secret(channels):
    refusal = {"code": 19021, "msg": f"bad {TOKEN}", "errcode": 310000, "errmsg": SECRET}
    channels.service.reply(Reply(json=refusal))
    assert tried(*map(channels.add, ("slack", "feishu", "dingtalk", "wecom"))) == [
        "its answer is not Slack's",
        "it answered 19021: bad [secret]",
        "it answered 310000: [secret]",
        "it answered 310000: [secret]",
    ]


def test_mail_logs_in_and_never_falls_back_from_tls(channels, mailbox):
    right, wrong = (
        channels.mail(mailbox.port, "u@", Credentials(secret=p)) for p in ("right", "wrong")
    )
    strict = channels.mail(f"{mailbox.port}?sslmode=verify-full")
    errors = [error.partition(":")[0] for error in tried(right, wrong, strict)]
    assert errors == [
        "",
        "the mail server answered 535",
        "the connection, its TLS or its login failed",
    ]
    assert [one["Subject"] for one in mailbox] == [
        f"[Agent-Reach] Test: the channel {right.name} works"
    ]


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_mail_goes_over_tls_only_to_a_server_that_it_trusts(channels, tmp_path, scheme):
    with Mailpit(tmp_path, implicit_tls=scheme == "smtps") as server:

        def channel(host="localhost", password=PASSWORD, **entry):
            url = f"{scheme}://reach@{host}:{server.port}"
            url += "?sslmode=verify-full" if scheme == "smtp" else ""
            entry |= {"server": url, "sender": "reach@example.com", "to": "a@example.com"}
            return channels.add("mail", Credentials(secret=password), **entry)

        trust = {"ca": certificate()[0]}
        sent, untrusted, other_name, wrong_password = tried(
            channel(tls=trust),
            channel(),
            channel("127.0.0.1", tls=trust),
            channel(password="wrong password", tls=trust),
        )
        assert (sent, server.first_recipients()) == ("", ["a@example.com"])
    assert "self-signed certificate" in untrusted
    assert "not valid for '127.0.0.1'" in other_name
    assert wrong_password.startswith("the mail server answered 535: ")


def test_a_recipients_temporary_failure_is_retried_and_nobody_is_mailed_twice(channels, tmp_path):
    # This server answers 452 to each recipient of a message after the second.
    with Mailpit(
        tmp_path, "--smtp-max-recipients=2", "--smtp-allowed-recipients=^[abc]@"
    ) as server:
        channel = channels.add(
            "mail",
            Credentials(secret=PASSWORD),
            server=f"smtp://reach@localhost:{server.port}?sslmode=verify-full",
            tls={"ca": certificate()[0]},
            sender="reach@example.com",
            to=[f"{name}@example.com" for name in ("nobody", "a", "b", "c")],
        )
        channels.ticket()
        ended = eventually(lambda: channel.notifications.filter(due_at=None).first())
        assert server.first_recipients() == ["a@example.com", "c@example.com"]
    assert ended.reached == ["a@example.com", "b@example.com", "c@example.com"]
    assert (ended.attempts, ended.state) == (2, "failed")
    assert ended.error.startswith("the mail server refused nobody@example.com (550 ")


def test_mail_passes_the_egress_check(channels, mailbox, settings):
    spec = channels.mail(mailbox.port).spec()
    settings.REACH_EGRESS_ALLOW = ["mail.example.com"]
    with pytest.raises(NotSent, match="REACH_EGRESS_ALLOW"):
        asyncio.run(mail.send(spec, Message("Title", "", ""), Credentials(), "id"))
    assert mailbox == []


def test_only_one_of_several_workers_takes_a_notice(channels):
    channels.service.reply(Reply(delay=1))
    notification = send_test(channels.add("webhook"), actor=TESTER)

    def claim(_):
        with closing(connection):
            return [one for one in outbox.claim() if one == notification]

    with ThreadPoolExecutor(4) as workers:
        claimed = sum(map(len, workers.map(claim, range(4))))
    eventually(lambda: claimed or channels.service.requests)
    notification.refresh_from_db()
    assert (claimed + len(channels.service.requests), notification.attempts) == (1, 1)


def test_a_storm_gives_one_alert_of_each_kind(channels, world):
    channel = channels.add("webhook", events=["unknown_outcome", "breaker_open"])
    world.connector(breaker={"failures": 5, "open_seconds": 60})
    world.upstream.reply(Reply(500))
    write = world.write()
    codes = [world.call(write, {"n": n})["error"]["code"] for n in range(5)]
    assert set(codes) == {"OUTCOME_UNKNOWN"}

    ours = channel.notifications.filter(subject=world.name)
    eventually(lambda: ours.filter(state="sent").count() == 2)
    assert world.call(write)["error"]["code"] == "CIRCUIT_OPEN"
    last = world.records()[-1].pk
    eventually(lambda: cursors.get("notifications", "calls").last_id >= last)
    assert sorted(notification.topic for notification in ours) == [
        "breaker_open",
        "unknown_outcome",
    ]


def test_a_chain_cut_off_raises_an_alert(channels, world):
    channels.add("webhook", events=["chain_cut_off"])
    world.call(world.read())
    [record] = world.records()
    record.pk, record.status, record.error_code = None, "error", "CHAIN_TOO_DEEP"
    record.save()
    ours = f"Chain cut off: the calls of {world.name}".encode()
    eventually(lambda: [sent for sent in channels.got("webhook") if ours in sent.body])


def test_a_url_entered_in_the_console_is_never_shown_exported_or_audited(channels, gateway, world):
    operator, url = (
        Visitor(gateway).become("operators"),
        f"{channels.service.url}/wecom?key={TOKEN}",
    )
    fields = {"name": world.name, "url": url, "events": ["ticket"], "groups": world.name}
    page = operator.submit("notices/channel/add/?type=wecom", fields)
    channel = Channel.objects.get(name=world.name)
    path = f"notices/channel/{channel.pk}/change/"
    operator.submit(path, {"description": "Finance"})
    operator.submit(path, {"url": f"{url}&new=1"})
    operator.post(path, {"send_test": ""})

    assert eventually(lambda: channels.got("wecom"))[0].query == {"key": TOKEN, "new": "1"}
    events = list(Event.objects.filter(subject=world.name).values())
    stored = ChannelSecret.objects.get(channel=channel).encrypted_value
    assert TOKEN not in f"{page.text}{export()}{events}{stored}{gateway.log()}"


def test_a_bad_url_or_secret_is_refused_beside_its_field_and_nothing_is_saved(gateway, world):
    operator = Visitor(gateway).become("operators")
    for field, value in (("url", f"ftp://127.0.0.1/{TOKEN}"), ("secret", TOKEN)):
        fields = {"name": world.name, "url": world.upstream.url, "secret": SECRET, field: value}
        html = operator.submit("notices/channel/add/?type=webhook", fields).text
        assert (list(Form(html).errors), TOKEN in html) == ([field], False)
    assert not Channel.objects.filter(name=world.name).exists()


def test_a_password_does_not_follow_a_mail_channel_to_another_server(channels, world, gateway):
    channel = channels.mail(2525, "u@", Credentials(secret="right"))
    moved = world.declare(Channel, **channel.entry() | {"server": "smtp://u@127.0.0.1:2526"})
    with pytest.raises(ConfigError, match="No password"):
        load_credentials(moved)

    world.declare(Channel, **channel.entry() | {"secret_env": "SMTP_PASSWORD"})
    operator, path = Visitor(gateway).become("operators"), f"notices/channel/{channel.pk}/change/"
    html = operator.submit(path, {"server": "smtp://u@127.0.0.1:2526"}).text
    assert "only a manifest" in Form(html).errors["server"]


def test_a_manifest_declares_a_channel_but_may_not_hold_its_url(channels, world, tmp_path):
    file = tmp_path / "channels.yaml"
    file.write_text(f"channels: [{{name: {world.name}, type: slack, url_env: SLACK_HOOK}}]")
    apply_files([file], TESTER)
    assert b"url_env: SLACK_HOOK" in export()

    file.write_text(f"channels: [{{name: {world.name}, type: slack, url: {world.upstream.url}}}]")
    with pytest.raises(ConfigError, match="URL is a secret"):
        apply_files([file], TESTER)


def test_an_approver_cannot_set_up_a_channel(gateway):
    assert Visitor(gateway).become("approvers").get("notices/channel/add/").status_code == 403
