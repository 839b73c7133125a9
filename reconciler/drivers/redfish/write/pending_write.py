"""Track the outcome of one write while its call is under way."""

from dataclasses import dataclass

from reconciler.drivers.protocol import WriteProgress
from reconciler.drivers.redfish.write.sending import SendResult
from reconciler.model.observed import Outcome, Write, WriteResult


@dataclass(eq=False)
class PendingWrite:
    """Its outcome is correct at every moment, so the call may be interrupted anywhere."""

    write: Write
    progress: WriteProgress | None
    outcome: Outcome = "refused"
    detail: str = ""
    cap: int | None = None
    draw: float | None = None
    target: int | None = None
    sent: bool = False
    renumbered: bool = False
    answer: SendResult | None = None
    """The BMC's answer to the last change of the cap, until that has been read back."""
    profiles_problem: str = ""
    result: WriteResult | None = None
    """Set once the outcome is final."""

    def sending(self) -> None:
        self.sent = True
        if self.progress:
            self.progress.sending(self.write)

    def note(self, answer: SendResult) -> None:
        """A refusal says nothing of an earlier attempt, so an unconfirmed write stays so."""
        self.detail = answer.detail
        if answer.effect != "refused":
            self.outcome, self.answer = "unconfirmed", answer

    def finish(self, interruption: str = "") -> WriteResult:
        """Make the outcome final and report it, unless that has been done."""
        if self.result is None:
            outcome, detail = self.outcome, self.detail or interruption
            if outcome == "confirmed":
                outcome, detail = "unconfirmed" if self.profiles_problem else "confirmed", self.profiles_problem
            self.result = WriteResult(self.write, outcome, self.cap, detail, self.draw, self.renumbered)
            if self.progress:
                self.progress.finished(self.result)
        return self.result
