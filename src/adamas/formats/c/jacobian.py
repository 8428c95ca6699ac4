"""The exported function `NAME_jacobian`, which runs `jacobian_network` once for each output element.

With a pipeline, `chain_rule` then takes each line of the Jacobian to raw units, in doubles.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.data.pipeline.operations import Fill, Logarithm, Scale, SoftClip
from adamas.errors import AdamasError
from adamas.formats.c import pipeline
from adamas.formats.c.functions import Argument, ExportedFunction, Run
from adamas.formats.c.literals import number, remark
from adamas.formats.c.lowering import lower
from adamas.formats.jacobian import differentiable_inputs, jacobian_network, output_count
from adamas.formats.pipeline import reference
from adamas.formats.pipeline.operations import Brightness, ExportedOperation, Feature, RawColumn
from adamas.graph.interpreter import interpret
from adamas.graph.value import Value, name_of
from adamas.kernels.plain.source import indented
from adamas.nn.network import Network

Array = NDArray[Any]

_LEAST_SIZE = 0.1
"""A smaller derivative of a network, as of a confident softmax, still has the rounding errors of this one."""


@dataclass(frozen=True)
class JacobianFunction(ExportedFunction):
    """It takes the inputs of `predict`, whose network and pipeline it has."""

    @staticmethod
    def beside(function: ExportedFunction, note: str) -> "JacobianFunction":
        """Return the Jacobian of `function`. `note` may say why that is not `predict`."""
        if function.verb != "predict":
            fix = note or "Give export a length, as in length=100 (--length 100)."
            raise AdamasError(f"the Jacobian is that of the predict function, and not of step. {fix}")
        return JacobianFunction(function.prefix, "jacobian", function.network, function.preprocessing)

    @cached_property
    def _derived(self) -> Network:
        return jacobian_network(self.network)

    @cached_property
    def results(self) -> list[Value]:
        derived = self._derived
        return lower(derived, [*self.input_types, "float32"], ["float32"] * len(derived.outputs))

    @cached_property
    def _features(self) -> list[tuple[int, int, Feature]]:
        """The features that have a derivative, each after its input's number and its offset in that input."""
        assert self.preprocessing
        found = []
        for place, features in enumerate(self.preprocessing.inputs.values()):
            start, limits = 0, self.network.index_limits[place]
            for feature in features:
                if feature.is_smooth and not limits[start : start + feature.width].any():
                    found.append((place, start, feature))
                start += feature.width
        if not found:
            raise AdamasError("no column has a derivative, since the network takes none as a quantity.")
        return found

    @cached_property
    def _starts(self) -> dict[RawColumn, int]:
        """The offset of each raw column that has a derivative, in a line of the Jacobian."""
        assert self.preprocessing
        smooth = {feature.source for *_, feature in self._features}
        columns = [source for source in self.preprocessing.numbers if source in smooth]
        return dict(zip(columns, accumulate((source.size for source in columns), initial=0), strict=False))

    @cached_property
    def column_names(self) -> list[str]:
        return [f"{raw.name}{list(index) or ''}" for raw in self._starts for index in np.ndindex(raw.shape)]

    @cached_property
    def outputs(self) -> list[Argument]:
        count = output_count(self.network)

        def matrix(name: str, c_type: str, width: int, columns: str) -> Argument:
            description = f"for each of the {count} outputs in turn, its {width} derivatives by {columns}"
            return self._argument(name, c_type, count * width, description)

        if self.preprocessing:
            return [matrix("jacobian", "double", len(self.column_names), f"{self.prefix}_jacobian_columns")]
        return [
            matrix(arg.name.replace("input", "jacobian"), "float", arg.size, arg.name)
            for arg, has_derivative in zip(self.inputs, differentiable_inputs(self.network), strict=True)
            if has_derivative
        ]

    def _body(self, run: Run, allocate: Callable[[int], str]) -> list[str]:
        ports = self.network.inputs
        if self.preprocessing:
            targets = [allocate(port.value.size) for port in ports]
            line = f"jacobian + line * {len(self.column_names)}"
            after = [f"chain_rule(input, {', '.join(targets)}, line, (double)element, {line});"]
        else:
            matrices, after = iter(self.outputs), []
            targets = [
                f"{next(matrices).name} + line * {port.value.size}" if is_kept else allocate(port.value.size)
                for port, is_kept in zip(ports, differentiable_inputs(self.network), strict=True)
            ]
        return [
            f"for (i32 line = 0; line < {output_count(self.network)}; line++) {{",
            "const float position = (float)line;",
            "float element;",
            *run([*targets, "&element"], {name_of(self._derived.inputs[-1].value): "&position"}),
            *after,
            "}",
        ]

    def chain_rule_definition(self) -> str:
        """Return the C function that turns the network's gradients into one line of the raw Jacobian."""
        assert self.preprocessing
        gradients = [f"g{place}" for place in range(len(self.network.inputs))]
        declared = ", ".join(f"const float *{name}" for name in gradients)
        lines = [
            "/* `y` is the network's output number `line`. False if the row is refused. */",
            f"static bool chain_rule(const double *raw, {declared}, i32 line, double y, double *to) {{",
            *(f"(void){name};" for name in (*gradients, "line", "y")),
            "double unit = 1;",
        ]
        targets = self.preprocessing.targets
        for target, start in zip(targets, accumulate((t.width for t in targets), initial=0), strict=False):
            lines.append(f"if (line >= {start} && line < {start + target.width}) {{")
            for scaling in target.scalings:
                slope = number(scaling.spread) if isinstance(scaling, Scale) else "exp(y)"
                lines += [f"unit *= {slope};", pipeline.undoing(scaling)]
            lines.append("}")
        lines.append(f"for (i32 n = 0; n < {len(self.column_names)}; n++) to[n] = 0;")
        offsets = pipeline.starts(self.preprocessing)
        for place, start, feature in self._features:
            raw = feature.source
            lines += [f"/* {remark(raw.name)} */", f"for (i32 n = 0; n < {raw.size}; n++) {{"]
            lines += [f"double x = raw[{offsets[raw]} + n], slope = unit;", "(void)x;"]
            for operation in feature.operations:
                lines += [*_slope_statements(operation), *pipeline.statements(operation, "x", {})]
            lines += [f"to[{self._starts[raw]} + n] += slope * (double)g{place}[{start} + n];", "}"]
        return indented([*lines, "return true;", "}"])

    def expected(
        self, arrays: Mapping[str, Array], row: Mapping[RawColumn, Array]
    ) -> tuple[list[Array], list[Array], float]:
        """Return the outputs for one row, any count of bad indices, and the least size of a derivative.

        `arrays` holds the weights and the network's inputs, and `row` any raw row that those came from.
        """
        count, ports = output_count(self.network), self.network.inputs
        repeated = {name_of(port.value): arrays[name_of(port.value)].repeat(count, 0) for port in ports}
        repeated[name_of(self._derived.inputs[-1].value)] = np.arange(count)
        results = interpret(self.results, {**arrays, **repeated}, count)
        gradients = [array.reshape(count, -1) for array in results[: len(ports)]]
        y, *bad_indices = results[len(ports) :]
        if not self.preprocessing:
            kept = zip(gradients, differentiable_inputs(self.network), strict=True)
            return [gradient for gradient, is_kept in kept if is_kept], bad_indices, _LEAST_SIZE
        jacobian, largest = np.zeros((count, len(self.column_names))), 0.0
        with np.errstate(all="ignore"):
            units = reference.output_slopes(self.preprocessing, y)[:, None]
            for place, start, feature in self._features:
                slopes = units * reference.slopes(feature, row[feature.source])
                at, width = self._starts[feature.source], feature.width
                jacobian[:, at : at + width] += slopes * gradients[place][:, start : start + width]
                largest = np.abs(slopes[np.isfinite(slopes)]).max(initial=largest)
        return [jacobian], bad_indices, _LEAST_SIZE * largest


def _slope_statements(operation: ExportedOperation) -> list[str]:
    """Return statements that multiply `slope` by the operation's derivative at `x`."""
    match operation:
        case Fill():
            return ["if (x != x) slope = 0;"]
        case Scale(_, spread):
            return [f"slope *= {number(1 / spread)};"]
        case SoftClip(Scale(centre, spread), least, most, curvature):
            is_free = f"z >= {number(least)} && z <= {number(most)}" if least < most else "0"
            slope = f"pow(z * z * {number(curvature)} + 1, -1.5) * {number(1 / spread)}"
            z = f"const double z = (x - {number(centre)}) * {number(1 / spread)};"
            return ["{", z, f"slope *= {is_free} ? {slope} : 0;", "}"]
        case Logarithm(offset):
            return [f"slope /= x + {number(offset)};"]
        case Brightness():
            return ["slope *= 255 / (x < 0 ? 1 - x : x > 1 ? x : 1);"]
    return []
