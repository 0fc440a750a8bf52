"""The base of every error that a user can act on. It imports nothing, so that every layer may derive from it."""


class TilewrightError(Exception):
    """Says what is wrong and, in `remedy`, what to do about it."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message, remedy)
        self.message, self.remedy = message, remedy

    def __str__(self) -> str:
        return f"{self.message}\n  try: {self.remedy}" if self.remedy else self.message
