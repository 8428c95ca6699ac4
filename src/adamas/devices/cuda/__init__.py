from adamas.errors import AdamasError


def count() -> int:
    raise AdamasError("Not written.")
