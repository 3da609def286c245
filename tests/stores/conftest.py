from cli.conftest import cli  # noqa: F401
