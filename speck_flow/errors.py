"""The exception for invalid input and missing dependencies."""


class UserError(Exception):
    """An error that the user can correct. Commands print it as one line and exit non-zero.

    Args:
        cause: What is wrong, naming the file, parameter or value.
        remedy: What the user should do about it.
    """

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}" if self.remedy else self.cause
