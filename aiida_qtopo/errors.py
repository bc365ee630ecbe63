"""The error that means "your input", not "our bug"."""


class Refusal(ValueError):
    """Input that cannot be used. The message names the cause and, where there is one, the next step."""
