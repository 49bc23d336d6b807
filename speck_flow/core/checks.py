"""The result of one diagnostic check, as `check_access`, `selftest` and `doctor` report it."""

from dataclasses import dataclass
from enum import Enum

from speck_flow.errors import UserError


class CheckStatus(str, Enum):
    """A check's outcome. The values are released: `speck-flow doctor` prints them."""

    GO = "go"
    NO_GO = "no-go"
    UNCHECKED = "unchecked"  # does not count as a pass


@dataclass(frozen=True)
class CheckResult:
    """The result of one check.

    Attributes:
        name: The check's name.
        status: Its outcome.
        cause: What it observed, whether it passed or not.
        remedy: What the user should do; empty if it passed.
    """

    name: str
    status: CheckStatus
    cause: str
    remedy: str = ""

    @property
    def ok(self) -> bool:
        """Whether the check ran and passed."""
        return self.status is CheckStatus.GO

    @classmethod
    def from_success(cls, name: str, cause: str) -> "CheckResult":
        """Return the result of a check that passed."""
        return cls(name, CheckStatus.GO, cause)

    @classmethod
    def from_failure(cls, name: str, cause: str, remedy: str) -> "CheckResult":
        """Return the result of a check that failed."""
        return cls(name, CheckStatus.NO_GO, cause, remedy)

    @classmethod
    def from_skip(cls, name: str, cause: str, remedy: str) -> "CheckResult":
        """Return the result of a check that could not run because of `cause`."""
        return cls(name, CheckStatus.UNCHECKED, cause, remedy)

    @classmethod
    def from_condition(cls, name: str, ok: bool, cause: str, remedy: str) -> "CheckResult":
        """Return a success if `ok`, and otherwise a failure with `remedy`."""
        return cls.from_success(name, cause) if ok else cls.from_failure(name, cause, remedy)

    @classmethod
    def from_error(
        cls, name: str, error: UserError, status: CheckStatus = CheckStatus.NO_GO
    ) -> "CheckResult":
        """Return a result with `status`, and the cause and remedy of `error` on one line each."""
        cause, remedy = (" ".join(text.split()) for text in (error.cause, error.remedy))
        return cls(name, status, cause, remedy or "correct that")

    def to_json(self) -> dict[str, str]:
        """Return the result under the released keys of `speck-flow doctor --json`."""
        return {
            "name": self.name,
            "verdict": self.status.value,
            "found": self.cause,
            "remedy": self.remedy,
        }
