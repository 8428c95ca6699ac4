"""`adamas devices`."""

import textwrap
from collections.abc import Iterator

import typer

from adamas.errors import AdamasError


def devices() -> None:
    """List the devices, test each against the CPU, and say how to install what is missing."""
    from adamas.devices import choice

    has_failures = False
    for kind in choice.backend_names():
        for name, description, fault in _examine(kind):
            print(f"{name:<10} {description}")
            if fault is not None:
                result = f"self-test FAILED: {fault}" if fault else "self-test passed"
                print(textwrap.indent(result, " " * 11), flush=True)
                has_failures |= bool(fault)
    print(f"{'auto':<10} chooses {choice.automatic_choice()}")
    raise typer.Exit(1 if has_failures else 0)


def _examine(kind_name: str) -> Iterator[tuple[str, str, str | None]]:
    """Yield each device's name, description and fault, which is empty if it passed and None if untested."""
    from adamas.devices import choice, selftest

    try:
        kind = choice.backend_named(kind_name)
        count = kind.count()
    except AdamasError as error:
        yield kind_name, f"not available. {error}", None
        return
    for index in range(count):
        try:
            device = kind.open(index)
        except AdamasError as error:
            yield f"{kind_name}:{index}", f"not available. {error}", None
        else:
            yield device.name, device.description, selftest.find_fault(device)
