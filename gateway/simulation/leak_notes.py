"""The words for each step of a leak, which the console and `reach check` share."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from gateway.simulation.leaks import Step


def action(step: Step) -> str:
    return {
        "untrusted": _("Reads untrusted text"),
        "private": _("Reads private data"),
        "send": _("Sends with no approval"),
    }[step.kind]


def notes(step: Step) -> Iterator[str]:
    call = step.call
    if step.through:
        names = {"agent": call.agent, "calls": " → ".join(c.tool.name for c in step.through)}
        yield _("The agent %(agent)s makes this call, and is reached through %(calls)s.") % names
    for one in (*step.through, call):
        if one.roles:
            yield _("It uses a temporary role: %s.") % ", ".join(one.roles)
    if call.groups:
        yield _("It is made for a person in these groups: %s.") % ", ".join(call.groups)
    if step.is_unlabelled:
        yield _("Its connector holds such data, but no rule is sure to label it '%s'.") % step.kind
    if step.kind == "send" and call.tool.takes_url:
        yield _("It takes a URL, which can carry data out.")
    if step.kind == "send" and call.waiver:
        yield _("The rule %s waives its approval.") % call.waiver
    for name, condition in step.conditions:
        message = _("It counts as open, since a condition of %(name)s may let it through: %(when)s")
        yield message % {"name": name, "when": condition}
