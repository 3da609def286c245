"""Checks that fail as those of T.E.D.D.'s `utils` do."""


def require(condition: bool, message: str) -> None:
    """The scripts expect an AssertionError, which a plain assert would not give under `python -O`."""
    if not condition:
        raise AssertionError(message)
