"""Find the devices to check. Run with any devices' names, this module prints `FoundDevices` as JSON.

It is a process of its own, so that the check holds no driver's context and survives a driver's crash.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from adamas.devices import choice
from adamas.errors import AdamasError

KINDS = ("cuda", "opencl")


@dataclass
class FoundDevices:
    devices: dict[str, str] = field(default_factory=dict)
    """The description of each device, by its name."""
    absent: list[str] = field(default_factory=list)
    """For each kind of device that has no GPU here, the reason. That is not a failure."""
    faults: list[str] = field(default_factory=list)


def first_gpus() -> FoundDevices:
    found = FoundDevices()
    for name in KINDS:
        try:
            kind = choice.backend_named(name)
            count = kind.count()
        except AdamasError as error:
            found.absent.append(f"No {name} GPU. {error}")
            continue
        for index in range(count):
            try:
                device = kind.open(index)
            except AdamasError as error:
                found.faults.append(f"{name}:{index} does not open. {error}")
                continue
            if device.is_gpu:
                found.devices[device.name] = device.description
                break
        else:
            found.absent.append(f"No {name} GPU among {count} {name} device(s).")
    return found


def named(names: Sequence[str]) -> FoundDevices:
    found = FoundDevices()
    for name in names:
        try:
            device = choice.open_device(name)
        except AdamasError as error:
            found.faults.append(str(error))
        else:
            found.devices[device.name] = device.description + ("" if device.is_gpu else " (NOT A GPU)")
    return found


if __name__ == "__main__":
    print("\n" + json.dumps(asdict(named(sys.argv[1:]) if sys.argv[1:] else first_gpus())))
