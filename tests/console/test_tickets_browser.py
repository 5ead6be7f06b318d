"""Deciding tickets in a real Chromium, on a phone."""

import pytest
from playwright.sync_api import expect

from approvals.models import Ticket, Vote
from tests.console.test_browser import HOSTILE, browser, log_in, page  # noqa: F401
from tests.console.test_tickets import context, held, path, upload
from tests.harness import Reply
from tests.harness.world import call_id

pytestmark = pytest.mark.slow


@pytest.fixture
def phone(log_in, world):  # noqa: F811
    opened = log_in(world.name)
    opened.set_viewport_size({"width": 375, "height": 667})
    return opened


def approve_button(phone):
    button = phone.get_by_role("button", name="Approve")
    expect(button).to_be_enabled()
    expect(button).to_be_in_viewport(ratio=1)
    return button


def test_deciding_takes_two_taps_and_repeated_taps_do_not_decide_the_next_ticket(phone, world):
    name = held(world)
    older, newer = (world.call(name, {"order": o, "text": "Long. " * 400}) for o in ("A-1", "A-2"))
    phone.goto(f"{world.gateway.url}/admin/approvals/ticket/")
    phone.get_by_role("link", name="A-2").click()

    box = approve_button(phone).bounding_box()
    for _ in range(5):
        phone.mouse.click(box["x"] + 20, box["y"] + 20)
        phone.wait_for_timeout(450)

    expect(phone.get_by_text("This is the next ticket.")).to_be_visible()
    expect(phone.locator("#arguments")).to_contain_text("A-1")
    assert world.follow(newer)["code"] == 0
    assert Ticket.objects.get(pk=call_id(older)).state == "open"
    approve_button(phone).click()
    expect(phone.locator("#ending")).to_contain_text("sent, and succeeded")


def test_a_double_click_reports_no_error_and_a_comment_keeps_its_lines(phone, world):
    reply, comment = world.call(held(world)), "a\n" * 999 + "zz"
    phone.goto(f"{world.gateway.url}/admin/{path(reply)}")
    phone.get_by_label("Comment").fill(comment)
    approve_button(phone).dblclick(delay=10)

    expect(phone.get_by_text("Approved.")).to_be_visible()
    expect(phone.get_by_role("alert")).to_have_count(0)
    assert "U+000D" not in phone.content()
    assert Vote.objects.get(ticket=call_id(reply)).comment == comment


def test_an_approver_reads_the_context_and_downloads_the_file(phone, world):
    world.upstream.reply(Reply(json={"title": HOSTILE}))
    file = upload(world, b"<script>alert(1)</script>", "brochure.html", "text/html")
    reply = world.call(held(world, context=context(world)), {"number": 41, "attachment": file})
    phone.goto(f"{world.gateway.url}/admin/{path(reply)}")
    expect(phone.locator("#context .value")).to_have_text(HOSTILE)

    world.upstream.reply(Reply(status=404))
    phone.get_by_role("button", name="Read again").click()
    expect(phone.locator("#context")).to_contain_text("answered with status 404")
    with phone.expect_download() as download:
        phone.get_by_role("link", name="Download").click()
    assert download.value.suggested_filename == "brochure.html"
    assert phone.evaluate("document.documentElement.scrollWidth") <= 375
