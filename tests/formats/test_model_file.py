from tests.support.model_files import opened, places, rewrite  # noqa: F401
