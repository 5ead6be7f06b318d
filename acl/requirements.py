"""The approvals that a call needs. Every one of them must be met."""

import msgspec

from acl.callers import Caller
from registry.specs import Approvers


class Requirement(msgspec.Struct, frozen=True):
    # The rule that asks for it, or nothing if the capability does.
    rule: str
    # The condition that made it apply, if there is one.
    when: str
    # Whether the person who signed in confirms the call. `groups` and `quorum` are then unused.
    by_user: bool
    groups: tuple[str, ...]
    quorum: int
    expires_in: int
    # What a hook said when it asked for it. It is for people, and never for the caller.
    reason: str = ""

    @classmethod
    def of(cls, rule: str, when: str | None, wanted: Approvers, caller: Caller) -> "Requirement":
        if wanted.by == "user" and caller.restrictions.sign_in:
            return cls(rule, when or "", True, (), 1, wanted.expires_in)
        return cls(rule, when or "", False, tuple(wanted.groups), wanted.quorum, wanted.expires_in)

    def is_met_by(self, approved: "Requirement") -> bool:
        """Whether the people who met that requirement have met this one too."""
        same_people = self.by_user == approved.by_user and set(self.groups) == set(approved.groups)
        return self.rule == approved.rule and same_people and self.quorum <= approved.quorum
