"""The package's own exceptions."""


class UnsupportedError(ValueError):
    """The chosen algorithm cannot do this problem. The message gives the reason, and the algorithms that can."""
