from tests.runs.conftest import eager, path, toy_is_registered  # noqa: F401
