"""The ways in which a case ends without a verdict."""


class HarnessError(Exception):
    """The harness or the adapter is at fault, not the loader: the outcome is `error`."""


class NotRun(Exception):
    """The case could not be checked, and the message says why: the outcome is `not_run`."""


class OtherFault(NotRun):
    """The case met a fault that is the subject of another requirement."""

    def __init__(self, message: str, requirement: str) -> None:
        super().__init__(f"{message}, which {requirement} checks")
        self.requirement = requirement


class HostShort(NotRun):
    """The host lacks what a run needs. The message gives the remedy."""
