"""The two ways in which asking a provider fails."""


class Refused(Exception):
    """The provider answered, and does not accept this code or this person."""


class Unavailable(Exception):
    """The provider could not be asked, or its answer is unusable. It says nothing of the person."""

    def __init__(self, problem: str, detail: str = "") -> None:
        """`problem` is marked for translation. Neither text holds a secret."""
        self.problem = problem
        self.detail = "".join(filter(str.isprintable, detail))[:300]
        super().__init__(f"{problem} {self.detail}".strip())
