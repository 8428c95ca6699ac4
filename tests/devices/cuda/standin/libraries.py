"""Stand-ins for the C functions of cuDNN and cuBLASLt that Adamas calls, which compute with NumPy.

Each library offers the same list of ways to compute anything, and a test gives those ways their flaws.
"""

import ctypes
import itertools
from types import SimpleNamespace

import numpy as np

from adamas.devices.cuda.vendor import native
from adamas.graph.interpreter import interpret
from adamas.graph.spatial.windows import Window
from adamas.graph.value import Value, parameter
from tests.devices.cuda.standin import control

FLAWS = {
    "sound": lambda result: result,
    "imprecise": lambda result: result * (1 + 1e-4),
    "swallows NaN": np.nan_to_num,
    "mixes rows": lambda result: result + 0 * result.sum(),
}
NOTES = {"tensor cores": [0], "nondeterministic": [4], "Winograd": [5]}
"""Those that cuDNN admits to. A way may also be "refused", once it is run."""

settings = SimpleNamespace(ways=["sound"], version=91900)
objects = {}
"""Those that have not been destroyed."""
_numbers = itertools.count(1)
_WORKSPACE_BYTES = 256
_CONVOLUTIONS = {
    10: ("conv", 700, "xwy"),
    12: ("conv_input_grad", 706, "ywx"),
    11: ("conv_kernel_grad", 712, "xyw"),
}


def _create(place, fields):
    place[0] = next(_numbers)
    objects[place[0]] = fields


def _destroy(handle):
    del objects[handle.value]


def _array(address, shape, strides):
    assert address % 16 == 0
    flat = np.ctypeslib.as_array((ctypes.c_float * int(np.prod(shape))).from_address(address))
    return np.lib.stride_tricks.as_strided(flat, shape, [4 * stride for stride in strides])


def _queue(stream, way, compute, result, workspace):
    def work():
        ctypes.memset(workspace, 0xFF, _WORKSPACE_BYTES)
        result[...] = FLAWS.get(way, FLAWS["sound"])(compute())

    control.queue(stream, work)


def _set_attribute(handle, number, _, count, array):
    objects[handle.value][number] = array[: count.value]


def _finalize(handle):
    if (fields := objects[handle.value])["kind"] == 5:
        fields[402] = [_WORKSPACE_BYTES]


def _get_attribute(handle, number, _, most, count, array):
    fields = objects[handle.value]
    if number == 202:
        count[0] = len(settings.ways) * (fields[200] == [3])
        for way in range(most.value):
            objects[array[way]].update(way=way, graph=fields[201][0])
    elif number == 300:
        notes = NOTES.get(settings.ways[fields["way"]], [])
        objects[array[0]].update({1301: [fields["way"]], 1303: notes, 1305: []})
    else:
        count[0] = len(fields[number])
        array[: count[0]] = fields[number]


def _execute(handle, plan, pack):
    configuration, pack = objects[objects[plan.value][401][0]], objects[pack.value]
    if (way := settings.ways[configuration["way"]]) == "refused":
        return 3000
    operation = objects[objects[configuration["graph"]][801][0]]
    op, first, roles = _CONVOLUTIONS[operation["kind"]]
    assert (operation[first], operation[first + 1]) == ([1], [0])
    geometry, arrays = objects[operation[first + 2][0]], {}
    for place, role in enumerate("wxy", first + 3):
        tensor = objects[operation[place][0]]
        array = _array(pack[1001][pack[1000].index(*tensor[906])], tensor[902], tensor[903])
        arrays[role] = array.transpose((2, 3, 1, 0) if role == "w" else (0, 2, 3, 1))
    window = Window(arrays["w"].shape[:2], *(tuple(geometry[number]) for number in (103, 102, 105, 104)))
    operands = [parameter(role, arrays[role].shape) for role in roles[:2]]
    value = Value(op, operands, arrays[roles[2]].shape, "float32", window=window)
    stream = objects[handle.value]["stream"]
    return _queue(stream, way, lambda: interpret([value], arrays)[0], arrays[roles[2]], *pack[1003])


def _heuristic(*arguments):
    *_, found, count = arguments
    count[0] = len(settings.ways)
    for way in range(count[0]):
        found[way].algorithm[0], found[way].workspace_bytes = way, _WORKSPACE_BYTES


def _matmul(_, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout, *rest):
    algorithm, workspace, size, stream = rest
    assert (alpha[0], beta[0], size.value) == (1, 0, _WORKSPACE_BYTES)
    if (way := settings.ways[algorithm[0]]) == "refused":
        return 15
    a, b, d = (_array(m.value, *objects[at.value]) for m, at in ((a, a_layout), (b, b_layout), (d, d_layout)))
    a, b = (m.T if objects[operation.value][turned] else m for m, turned in ((a, 3), (b, 4)))
    return _queue(stream, way, lambda: a @ b, d, workspace)


def _set(handle, attribute, value, size):
    assert size.value == ctypes.sizeof(value.contents)
    objects[handle.value][attribute] = value[0]


_BOTH = {"GetVersion": lambda: settings.version, "Create": lambda place: _create(place, {})}
_FUNCTIONS = {
    "cudnn": {
        "GetErrorString": lambda status: b"status %d" % status,
        "SetStream": lambda handle, stream: objects[handle.value].update(stream=stream),
        "BackendCreateDescriptor": lambda kind, place: _create(place, {"kind": kind}),
        "BackendDestroyDescriptor": _destroy,
        "BackendSetAttribute": _set_attribute,
        "BackendGetAttribute": _get_attribute,
        "BackendFinalize": _finalize,
        "BackendExecute": _execute,
    },
    "cublasLt": {
        "GetStatusName": lambda status: b"status %d" % status,
        "MatmulDescCreate": lambda place, *_: _create(place, {}),
        "MatmulPreferenceCreate": lambda place: _create(place, {}),
        "MatrixLayoutCreate": lambda place, _, rows, columns, leading: _create(
            place, ((rows.value, columns.value), (1, leading.value))
        ),
        **dict.fromkeys(["MatmulDescSetAttribute", "MatmulPreferenceSetAttribute"], _set),
        **dict.fromkeys(["MatmulDescDestroy", "MatmulPreferenceDestroy", "MatrixLayoutDestroy"], _destroy),
        "MatmulAlgoGetHeuristic": _heuristic,
        "Matmul": _matmul,
    },
}


def install():
    native.load = lambda name: SimpleNamespace(
        **{name + function: body for function, body in (_BOTH | _FUNCTIONS[name]).items()}
    )
