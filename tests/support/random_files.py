"""Seeded model files of any nodes that the reader accepts, including those that no layer would write."""

import json
from contextlib import suppress

import numpy as np
import safetensors.numpy

from adamas import AdamasError
from adamas.formats.native import model_file
from adamas.formats.native.node_json import OPS, read_node
from adamas.graph.recurrence.cells import GATES, OPTIONAL
from adamas.graph.value import ELEMENTWISE, UNKNOWN
from adamas.nn.network import Role, input_value, weight_value

_ROWS = [[], [1], [2], [4], [1, 2], [2, 2], [4, 2], [None], [None, 2], [None, 2, 2], [4, 4, 2], [2, 1, 4]]
_WEIGHTS = [[], [1], [2], [2], [2], [4], [2, 2], [2, 6], [2, 8], [4, 2], [1, 1, 2, 2], [2, 2, 1, 4]]
_WITH_WEIGHTS = {"batch_norm": [(2,)], "simple_rnn": [(2, 2)], "gru": [(2, 6)], "lstm": [(2, 8)]}
"""Chance alone would hardly ever find these ops' weights."""
_EXTREMES = [2**15, 2**31 - 1, 2**31, 2**32, 2**63, -(2**63), 10**30]
_MOST_ELEMENTS = 500


def write(path, network, tensors):
    model = {"network": {"layers": []} | network, "seed": 0, "goals": [], "pipeline": None, "labels": None}
    metadata = {"version": model_file.VERSION, "sha256": model_file.checksum(model, tensors), "model": model}
    safetensors.numpy.save_file(tensors, path, {"adamas": json.dumps(metadata)})


class _Fields:
    def __init__(self, random):
        self.random = random

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def whole(self):
        return self.pick(_EXTREMES if self.random.random() < 0.1 else [-2, -1, 0, 1, 1, 2, 3])

    def pair(self, least):
        return [self.pick([least, least, least + 1, least + 2]) for _ in range(2)]

    def of_any_op(self):
        pick, whole = self.pick, self.whole
        return {
            **{name: whole() for name in ("axis", "before", "after", "step", "stream", "count")},
            **{name: pick([None, whole()]) for name in ("start", "stop")},
            **{name: self.pair(1) for name in ("size", "strides", "dilation")},
            **{name: self.pair(0) for name in ("pad_before", "pad_after")},
            **{name: pick([False, True]) for name in ("pad_same", "reset_after", "backwards")},
            **{name: pick([0.0, 1e-300, 0.5, 0.5, 1 - 1e-16]) for name in ("rate", "momentum")},
            **{name: pick(["tanh", "linear", "sigmoid"]) for name in ("activation", "recurrent_activation")},
            "epsilon": pick([0.5, 1e300]),
            "value": pick([0.0, 0.5, -2.0, 1e-300, 1e300, "-inf"]),
            "shape": [pick([-1, -1, None, 1, 2, 4]) for _ in range(pick([0, 1, 2, 3, 4]))],
            "axes": self.random.permutation(pick([1, 2, 3, 4]))[: pick([1, 2, 4, 4])].tolist(),
            "result": pick(["sequence", "state", "carry"]),
            "given": [pick(OPTIONAL) for _ in range(pick([0, 0, 1, 2]))],
        }


def _node(fields, op, values):
    """Return a valid node, if a few tries find one. Later values are likelier inputs, so chains grow."""
    for _ in range(200):
        node = {"op": op, **fields.of_any_op()}
        more = len(node["given"]) if op in GATES else fields.pick(range(OPS[op].optional_inputs + 1))
        for _ in range(20):
            node["inputs"] = [
                fields.pick(range(len(values))[fields.pick([0, 0, -4]) :])
                for _ in range(OPS[op].inputs + more)
            ]
            if op in _WITH_WEIGHTS and fields.pick([True, True, False]):
                fitting = [n for n, value in enumerate(values) if value.shape in _WITH_WEIGHTS[op]]
                node["inputs"][1 : OPS[op].inputs] = [fields.pick(fitting) for _ in range(1, OPS[op].inputs)]
            with suppress(AdamasError):
                value = read_node(node, [values[n] for n in node["inputs"]])
                known = np.prod([abs(n) for n in value.shape if n is not UNKNOWN], dtype=float)
                if known <= _MOST_ELEMENTS and max(node["before"], node["after"]) < _MOST_ELEMENTS:
                    return node, value
    return None, None


def random_file(seed, path):
    """Writes the file, and gives inputs for it. Every value with rows is a part of an output."""
    random = np.random.default_rng(seed)
    fields = _Fields(random)
    rows = [fields.pick(_ROWS) for _ in range(3)]
    values = [input_value(n, tuple(UNKNOWN if k is None else k for k in row)) for n, row in enumerate(rows)]
    values += [weight_value(n, tuple(shape)) for n, shape in enumerate(_WEIGHTS)]
    nodes = []
    while len(nodes) < 10:
        node, value = _node(
            fields, fields.pick([*OPS, *_WITH_WEIGHTS, *(op for op in OPS if op not in ELEMENTWISE)]), values
        )
        if node and (node["op"] != "embedding" or node["inputs"][1] < len(rows)):
            nodes.append(node)
            values.append(value)
    ends = [n for n, value in enumerate(values) if value.has_rows and value.dtype == "float32"][2:]
    roles = [fields.pick(list(Role)).value for _ in _WEIGHTS]
    network = {
        "inputs": [{"name": f"x{n}", "shape": row, "dtype": "float32"} for n, row in enumerate(rows)],
        "weights": [{"name": f"w{n}", "shape": s, "role": roles[n]} for n, s in enumerate(_WEIGHTS)],
        "nodes": nodes,
        "outputs": [{"name": f"y{n}", "value": n} for n in ends],
    }
    write(path, network, {f"w{n}": np.array(random.uniform(0.2, 1, s), "f4") for n, s in enumerate(_WEIGHTS)})
    time = fields.pick([1, 2, 5])
    return [random.integers(2, size=(5, *(time if n is None else n for n in row))) for row in rows]
