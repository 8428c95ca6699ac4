"""`cond` and `switch`. If the condition is traced, every branch runs, and `where` picks among them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from keras.src import tree
from keras.src.backend.common import StatelessScope, get_stateless_scope

from adamas.graph import ops
from adamas.graph.row_checks import is_check
from adamas.graph.value import Value
from adamas.graph.walk import topological
from keras_adamas.src.errors import unsupported
from keras_adamas.src.evaluation import pending_values
from keras_adamas.src.marks import OPEN_RECORDS, blocks_gradients
from keras_adamas.src.operands import convert_to_tensor, promote, value_of, wrap
from keras_adamas.src.tape import detached
from keras_adamas.src.tensor import Tensor

Branch = Callable[[], Any]


class HeldUpdates(StatelessScope):
    """Holds back a block's assignments to variables, which only the block itself sees."""

    def __init__(self) -> None:
        super().__init__(collect_losses=True)
        self._outer = get_stateless_scope()
        self.variables: dict[int, Any] = {}

    def add_update(self, update: tuple[Any, Tensor]) -> None:
        variable, tensor = update
        self.variables[id(variable)] = variable
        super().add_update((variable, detached(tensor)))

    def get_current_value(self, variable: Any) -> Any:
        own = super().get_current_value(variable)
        return self._outer.get_current_value(variable) if own is None and self._outer else own


def cond(pred: Any, true_fn: Branch, false_fn: Branch) -> Any:
    pred = convert_to_tensor(pred, "bool")
    if pred.size != 1:
        raise ValueError(f"cond takes one condition, but got shape {pred.shape}. Use keras.ops.where.")
    if pred.is_known:
        return true_fn() if pred else false_fn()
    is_true = pred.value.reshape(())
    return _chosen([is_true, ~is_true], [true_fn, false_fn])


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """As on JAX, an index that is out of range takes the nearest branch."""
    index, last = convert_to_tensor(index), len(branches) - 1
    if index.shape or index.dtype.kind not in "iu" or last < 0:
        raise ValueError(f"switch takes one integer and some branches, but got {index.dtype}{index.shape}.")
    if index.is_known:
        return branches[min(max(int(index), 0), last)](*operands)
    number = ops.clip(value_of(index, "int32"), 0, last)
    conditions = [ops.equal(number, n) for n in range(len(branches))]
    return _chosen(conditions, [partial(branch, *operands) for branch in branches])


def _chosen(conditions: list[Value], branches: list[Branch]) -> Any:
    """Run every branch, and keep the results and the assignments of the one whose condition is true."""
    outside = set(pending_values())
    results, updates, variables = zip(*map(partial(_run, outside), conditions, branches), strict=True)
    for key, variable in {key: v for each in variables for key, v in each.items()}.items():
        variable.assign(_picked(conditions, *(each.get(key, variable) for each in updates)))
    for other in results[1:]:
        tree.assert_same_structure(results[0], other)
    return tree.map_structure(partial(_picked, conditions), *results)


def _run(outside: set[Value], is_taken: Value, branch: Branch) -> tuple[Any, dict[int, Tensor], Any]:
    """Return a branch's results, its assignments and their variables. The last two are keyed by id."""
    with HeldUpdates() as held:
        results = branch()
        results = tree.map_structure(lambda x: convert_to_tensor(x) if hasattr(x, "dtype") else x, results)
    if held.losses:
        raise unsupported("add_loss under a traced condition", "Let the branch return the loss instead.")
    tensors = [x for x in tree.flatten((results, held.state_mapping)) if isinstance(x, Tensor)]
    new = _confined([tensor.value for tensor in tensors], outside, is_taken)

    def confined(x: Any) -> Any:
        return Tensor(new[x.value], x.dtype) if isinstance(x, Tensor) else x

    return *tree.map_structure(confined, (results, held.state_mapping)), held.variables


def _confined(outputs: list[Value], outside: set[Value], is_taken: Value) -> dict[Value, Value]:
    """Rewrite a branch so that, unless it is taken, it fails no check and passes back no NaN."""

    def is_outer(value: Value) -> bool:
        is_source = "mark" in value.attrs and value.attrs["mark"].is_of_variable
        return value in outside or is_source or "elements" in value.attrs

    new: dict[Value, Value] = {}
    for value in topological(outputs, stop=is_outer):
        if is_outer(value):
            is_gated = bool(OPEN_RECORDS) and not blocks_gradients(value)
            new[value] = ops.where(is_taken, value, ops.stop_gradient(value)) if is_gated else value
        else:
            inputs = [new[source] for source in value.inputs]
            new[value] = value.with_inputs(
                [inputs[0] | ~is_taken, *inputs[1:]] if is_check(value) else inputs
            )
    return new


def _picked(conditions: list[Value], *options: Any) -> Any:
    if all(option is options[0] for option in options):
        return options[0]
    values, dtype = promote(*options)
    if len({value.shape for value in values}) > 1:
        raise ValueError(f"All branches must give one shape, but they give {[v.shape for v in values]}.")
    result = values[-1]
    for condition, value in zip(conditions, values[:-1], strict=False):
        result = result if value == result else ops.where(condition, value, result)
    return wrap(result, dtype)
