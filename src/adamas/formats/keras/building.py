"""Calling a file's layers in turn, to make a network."""

import graphlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from adamas.errors import AdamasError
from adamas.formats.keras import integers, masks, operations
from adamas.formats.keras.calls import Call, Flow, Masks, Owned, flattened, mapped
from adamas.formats.keras.containers import Version
from adamas.formats.keras.description import Part
from adamas.formats.keras.findings import Findings, printable
from adamas.formats.keras.masks import Passed
from adamas.formats.keras.wiring import Source
from adamas.formats.native.network_json import MAX_ENTRIES
from adamas.graph import ops
from adamas.graph.batch_norm import with_running_statistics
from adamas.graph.value import Value, as_float, describe
from adamas.graph.walk import topological
from adamas.nn.assembly import _distinct as _numbered
from adamas.nn.layer import Input
from adamas.nn.network import LayerRecord, Network, Port, input_value

Results = list[Flow] | None
"""None after a layer that was refused. The other branches are still built, for what they may add."""

_BOOLEANS = integers.of_input("bool")


class Builder:
    def __init__(self, version: Version, findings: Findings) -> None:
        self._version, self._findings = version, findings
        self._owned: dict[Part, Owned] = {}
        self._outputs: dict[Part, list[Value]] = defaultdict(list)
        self._numbers = itertools.count(1)
        self._is_inference = False
        """Whether the present call is within one with `training=False`."""

    def network(self, model: Part) -> tuple[Network, dict[Part, Owned]]:
        """Also each layer's weights, in the network's order."""
        named = list(_inputs_of(model))
        flows = [self._input(number, *each) for number, each in enumerate(named)]
        given = [flow for flow in flows if flow]
        results = self._inside(model, given, 0) if len(given) == len(flows) else None
        self._findings.raise_if_refused()
        assert results is not None
        parts = list(model.walk())[1:]
        owners = {part: self._owned[part] for part in parts if part in self._owned}
        within = {inner: part.name for part in parts for inner in part.parts}
        records = tuple(
            LayerRecord(
                part.name, part.kind, output, tuple(owned.weights.values()) if owned else (), within.get(part)
            )
            for part in parts
            for owned in [owners.get(part.twin or part)]
            for output in self._outputs[part]
        )
        outputs = zip(_distinct(_output_names(model), len(results)), results, strict=True)
        network = Network(
            tuple(Port(name, flow.value) for (name, *_), flow in zip(named, given, strict=True)),
            tuple(Port(name, as_float(flow.value), flow.mask) for name, flow in outputs),
            tuple(weight for owned in owners.values() for weight in owned.weights.values()),
            records,
            frozenset(
                part.name
                for part in parts
                if all(each.is_frozen for each in part.walk() if not each.parts and each.kind != "InputLayer")
            ),
        )
        return network, owners

    def _input(self, number: int, name: str, shape: Any, dtype: str) -> Flow | None:
        with self._findings.refusing("InputLayer", name):
            if shape is None:
                raise AdamasError("the model was saved before it was built, so its input has no shape.")
            return Flow(input_value(number, Input(shape[1:]).shape[1:]), None, integers.of_input(dtype))
        return None

    def _inside(self, model: Part, inputs: list[Flow], lead: int) -> Results:
        if model.kind == "TimeDistributed":
            (x,) = inputs
            results = self._call(model.parts[0], [replace(x, mask=None)], {}, lead + 1)
            is_dropped = masks.passed_by(model.kind, model.masks, self._version) is Passed.NONE
            mask = None if is_dropped else x.mask
            return results and [masks.flow(each.value, mask, each.integers) for each in results]
        if model.kind != "Sequential":
            return self._functional(model, inputs, lead)
        results = inputs
        for part in model.parts:
            if part.kind == "InputLayer":
                _check_rank(part, inputs[0], lead)
            elif results:
                results = self._call(part, [results], {}, lead)
        return results

    def _functional(self, model: Part, inputs: list[Flow], lead: int) -> Results:
        parts = {part.key: part for part in model.parts}
        nodes = {(part.key, number): node for part in model.parts for number, node in enumerate(part.nodes)}
        # Keras 2 counts a nested model's own inputs as its first call, for some kinds of model.
        first: dict[str, int] = {}
        for source in (*flattened(model.outputs), *(s for node in nodes.values() for s in node.sources)):
            if parts[source.layer].first_call is None:
                first[source.layer] = min(source.call, first.get(source.layer, 1))

        def place(source: Source) -> tuple[str, int]:
            return source.layer, source.call - first.get(source.layer, 0)

        done: dict[tuple[str, int], Results] = {}
        for source, flow in zip(flattened(model.inputs), inputs, strict=True):
            _check_rank(parts[source.layer], flow, lead)
            done[place(source)] = [flow]

        def found(each: Any) -> Any:
            return (done[place(each)] or [])[each.result] if isinstance(each, Source) else each

        needs = {key: list(map(place, node.sources)) for key, node in nodes.items()}
        for key in graphlib.TopologicalSorter(needs).static_order():
            if key not in done:
                node, done[key] = nodes[key], None
                if all(done[need] for need in needs[key]):
                    done[key] = self._call(
                        parts[key[0]], mapped(found, node.args), mapped(found, node.kwargs), lead
                    )
        ends = [
            Source(s.layer, s.call - (parts[s.layer].first_call or 0), s.result)
            for s in flattened(model.outputs)
        ]
        return list(map(found, ends)) if all(done[place(end)] for end in ends) else None

    def _call(self, part: Part, args: list[Any], kwargs: dict[str, Any], lead: int) -> Results:
        if (number := next(self._numbers)) > MAX_ENTRIES:
            raise AdamasError(f"it calls its layers more often than the limit of {MAX_ENTRIES:,} times.")
        if part.is_refused:
            return None
        results, outer = None, self._is_inference
        # Keras 3 writes `training=False` by default, and overrides it in training.
        self._is_inference |= self._version[0] == 2 and kwargs.get("training") is False
        if part.step is None:
            results = self._inside(part, masks.with_named(flattened(args), kwargs.get("mask")), lead)
        else:
            owner = part.twin or part
            call = Call(self._owned.setdefault(owner, Owned(owner.name, {}, {})), number, args, kwargs, lead)
            with self._findings.refusing(part.kind, part.name):
                results = self._results(part, call)
        self._is_inference = outer
        if results:
            self._outputs[part].append(as_float(results[0].value))
        return results

    def _results(self, part: Part, call: Call) -> list[Flow]:
        assert part.step is not None
        own = named = None
        if part.masks is not Masks.OWN:
            own, named = call.flows[0].mask, masks.with_named(call.flows, call.kwargs.get("mask"))[0].mask
        call.mask = named if part.masks is Masks.SEEN else None
        values = flattened(part.step(call))
        if not all(value.has_rows for value in values):
            raise AdamasError("its result does not have a row for each row.")
        choices = {Passed.MADE: call.mask, Passed.INPUTS: own, Passed.NAMED: named}
        mask = choices.get(masks.passed_by(part.kind, part.masks, self._version))
        whole = self._integers(part, call, values[0])
        values = _in_inference(values, call) if self._is_inference else values
        return [masks.flow(value, mask, whole) for value in values]

    def _integers(self, part: Part, call: Call, result: Value) -> integers.Integers | None:
        config, op = part.record["config"], part.kind
        if op in operations.TENSORFLOW:
            op = operations.keras_name(config["function"])
        elif op == "Activation" and config["activation"] in ("linear", "relu"):
            op = "Identity"
        given = [*call.args, *(each for key, each in call.kwargs.items() if key != "name" and part.is_op)]
        operands: list[integers.Integers | None] = []
        for each in given[op == "Where" :]:
            if flows := [flow for flow in flattened(each) if isinstance(flow, Flow)]:
                operands += [_BOOLEANS if flow.value.dtype == "bool" else flow.integers for flow in flows]
            elif op in operations.OF_OPERANDS and each is not None:
                operands.append(integers.of_numbers(each))
        if all(each is _BOOLEANS for each in operands) and result.dtype == "bool":
            return None
        first = next(flow.value for flow in flattened(given) if isinstance(flow, Flow))
        count = max(first.shape) if op == "Dot" else max(first.size // result.size, 1)
        return integers.of_result(op, operands, count, self._version[0] == 2)


def _in_inference(values: list[Value], call: Call) -> list[Value]:
    """A call's results, computed in training as they are in inference. Its weights still learn."""
    given = {flow.value for flow in call.flows} | {flow.mask for flow in call.flows}
    new: dict[Value, Value] = {}
    for old in topological(values, stop=given.__contains__):
        if old in given:
            new[old] = old
            continue
        value = old.with_inputs(new[source] for source in old.inputs)
        if value.op == "batch_norm":
            value = with_running_statistics(value)
        elif value.op in ("dropout", "if_training"):
            own = value.inputs[-1]
            value = own if own.shape else ops.where(value.inputs[0] > 0, own, own)
        new[old] = value
    return [new[value] for value in values]


def _check_rank(declared: Part, flow: Flow, lead: int) -> None:
    """Keras would add or drop a last axis of 1."""
    if declared.shape and len(declared.shape) + lead != len(flow.value.shape):
        raise AdamasError(
            f"its input {declared.name!r} has {len(declared.shape)} axes, but is given "
            f"{describe(flow.value.shape)}."
        )


def _names(model: Part, ends: Any) -> list[str]:
    if isinstance(ends, dict) and all(isinstance(end, Source) for end in ends.values()):
        return [printable(key) for key in sorted(ends)]
    names = {part.key: part.name for part in model.parts}
    return [names[end.layer] for end in flattened(ends)]


def _inputs_of(model: Part) -> Iterator[tuple[str, Any, str]]:
    if model.kind == "Sequential":
        first = model.parts[0]
        yield first.name if first.kind == "InputLayer" else "input", model.shape, first.dtype
    else:
        parts = {part.key: part for part in model.parts}
        for name, source in zip(_names(model, model.inputs), flattened(model.inputs), strict=True):
            yield name, parts[source.layer].shape, parts[source.layer].dtype


def _output_names(model: Part) -> list[str]:
    return [model.parts[-1].name] if model.kind == "Sequential" else _names(model, model.outputs)


def _distinct(names: list[str], count: int) -> list[str]:
    """Several outputs of one layer are numbered, as in lstm, lstm_1."""
    return _numbered("outputs", [(None, name) for name in (names * count)[:count]])
