"""Noticing when something that a traced function reads from outside its arguments has changed.

Tracing turns such numbers and arrays into constants of the program. `Captures` records the globals, closure
variables and defaults that a function names. It follows them into lists, tuples and dictionaries, into the
attributes that the function names, and into the user's other functions. None of those is called.
"""

import dis
import inspect
import os
import pickle
import random
import site
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from operator import is_
from pathlib import Path
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MemberDescriptorType, MethodType
from typing import Any, NamedTuple

import numpy as np

from adamas.errors import AdamasError
from adamas.graph.value import Value
from adamas.nn.weights import Weight

_MISSING = object()
_OWN_FOLDERS = tuple(f"{Path(__file__).parents[2] / name}{os.sep}" for name in ("adamas", "keras_adamas"))
_SCALARS = frozenset({int, float, bool, complex, str, bytes, type(None)})
_EAGER_MODEL_CALLS = frozenset({"evaluate", "get_weights", "gradients", "predict"})
"""What these methods of a model return becomes a constant, which is right only until its weights change."""
_METADATA = frozenset({"shape", "ndim", "size", "dtype"})

Guard = tuple[Callable[[], object], object]
"""A function, and the very object that it returns for as long as an assumption of a trace holds."""


def all_hold(guards: Iterable[Guard]) -> bool:
    for read, expected in guards:  # noqa: SIM110 - A generator would take twice as long.
        if read() is not expected:
            return False
    return True


class Captures:
    """A record of what some functions can read from outside their arguments.

    Make it after tracing, since a function may change its own captures, as one that counts its calls does.
    A weight counts by its identity alone, since a program reads its present value.
    """

    def __init__(
        self,
        functions: Iterable[object],
        *,
        passed_to: object = None,
        opaque: tuple[type, ...] = (),
        libraries: Iterable[Path] = (),
    ) -> None:
        """If `passed_to` is a function, `functions` are its static arguments, and may be any objects.

        Objects of the `opaque` classes count by their identity alone too. Code in the folders `libraries`
        is treated like that of installed packages, whose globals are not followed.
        """
        self._opaque = opaque
        self._libraries = *_library_folders(), *(f"{folder}{os.sep}" for folder in libraries)
        self.guards: list[Guard] = []
        self._generators: list[Callable[[], object]] = []
        """For each random generator that they can reach, a function that returns its state."""
        self._seen: dict[tuple[int, frozenset[str]], object] = {}
        self._arrays: set[int] = set()
        self._pending = [(function, self._attributes_in(passed_to)) for function in functions]
        while self._pending:
            self._visit(*self._pending.pop())

    def have_changed(self) -> bool:
        return not all_hold(self.guards)

    def reached(self) -> Iterable[object]:
        """Return the objects that the functions lead to. One may come several times."""
        return self._seen.values()

    def generator_states(self) -> bytes:
        """Return something that changes whenever one of the functions' random generators is drawn from."""
        return pickle.dumps([state() for state in self._generators])

    def _is_installed(self, code: CodeType | None) -> bool:
        return code is None or code.co_filename.startswith(self._libraries)

    def _watch(self, read: Callable[[], object], attributes: frozenset[str], *, follow: bool = True) -> None:
        """Check that `read` keeps returning the same object. With `follow`, watch its contents too."""
        value = read()
        self.guards.append((read, value))
        if follow:
            self._pending.append((value, attributes))

    def _visit(self, value: Any, attributes: frozenset[str]) -> None:
        """Watch a value's items, and those of its `attributes` that the function using it names."""
        kind = type(value)
        if kind in _SCALARS or value is _MISSING or (id(value), attributes) in self._seen:
            return
        if issubclass(kind, self._opaque):
            return
        self._seen[id(value), attributes] = value
        if _is_array(value):
            self._visit_array(value)
        elif kind is FunctionType:
            self._visit_function(value)
            self._visit_attributes(value, attributes)
        elif state := _state_reader(value):
            self._generators.append(state)
        elif kind is MethodType:
            used = self._attributes_in(value.__func__) | {getattr(value, "__name__", "")}
            self._pending += [(value.__func__, attributes), (value.__self__, used)]
        elif issubclass(kind, partial):
            parts = value.func, value.args, value.keywords
            self._pending.append((parts, self._attributes_in(value.func)))
        elif issubclass(kind, tuple):
            self._pending += [(item, attributes) for item in value]
        else:
            if issubclass(kind, dict):
                self._visit_items(lambda: (*dict.keys(value), *dict.values(value)), attributes)
            elif issubclass(kind, list | set | deque):
                self._visit_items(lambda: value, attributes)
            elif not attributes.isdisjoint(_EAGER_MODEL_CALLS) and hasattr(kind, "_weights_version"):
                version = value._weights_version()
                self.guards.append((lambda: value._weights_version() == version, True))
            self._visit_attributes(value, attributes)

    def _visit_items(self, read: Callable[[], Any], attributes: frozenset[str]) -> None:
        items = list(read())
        self.guards.append((lambda: len(now := read()) == len(items) and all(map(is_, now, items)), True))
        self._pending += [(item, attributes) for item in items if type(item) not in _SCALARS]

    def _visit_array(self, array: Any) -> None:
        is_file = isinstance(array, np.memmap) and array.mode == "r"  # It may be larger than memory.
        if not is_file and id(array) not in self._arrays:
            self._arrays.add(id(array))
            # If NumPy cannot read it, then neither could the tracing.
            with suppress(TypeError, ValueError, RuntimeError):
                shape, contents = np.shape(array), bytearray(_bytes_of(array))
                self.guards.append((lambda: np.shape(array) == shape and contents == _bytes_of(array), True))

    def _visit_function(self, function: FunctionType) -> None:
        if wrapped := vars(function).get("__wrapped__"):
            self._pending.append((wrapped, frozenset()))
        code = function.__code__
        if code.co_filename.startswith(_OWN_FOLDERS):
            return
        names, attributes = _names_of(code), self._attributes_in(function)
        for name, read in _variables_of(function).items():
            if _is_array(read()):
                follow = name in names.read_in_full
            else:  # Following a library's globals would lead through much of NumPy.
                follow = name in code.co_freevars or not self._is_installed(code)
            self._watch(read, attributes, follow=follow)
        self._pending.append(((function.__defaults__, function.__kwdefaults__), attributes))

    def _attributes_in(self, function: Any) -> frozenset[str]:
        """Return the attributes that a function names, or the user's helpers that it may pass objects to."""
        attributes: set[str] = set()
        functions = [function.__func__ if type(function) is MethodType else function]
        for each in functions:  # The list grows while it is read.
            bare = inspect.unwrap(each)
            if isinstance(code := getattr(bare, "__code__", None), CodeType):
                attributes |= _names_of(code).attributes
            if self._is_users_function(bare):
                named = [read() for read in _variables_of(bare).values()]
                functions += [x for x in named if self._is_users_function(x) and x not in functions]
        return frozenset(attributes)

    def _is_users_function(self, value: Any) -> bool:
        return type(value) is FunctionType and not self._is_installed(value.__code__)

    def _visit_attributes(self, owner: Any, attributes: frozenset[str]) -> None:
        is_class = issubclass(type(owner), type)
        classes = (owner if is_class else type(owner)).__mro__[:-1]
        try:
            own: Mapping[str, object] = {} if is_class else object.__getattribute__(owner, "__dict__")
        except AttributeError:
            own = {}
        for name in (*attributes, "__call__"):
            inherited: Mapping[str, object] = next((vars(c) for c in classes if name in vars(c)), {})
            member = inherited.get(name)
            if name in own:
                self._watch(partial(own.get, name, _MISSING), attributes)
            elif isinstance(member, MemberDescriptorType) and not is_class:
                self._watch(partial(getattr, owner, name, _MISSING), attributes)
            elif isinstance(member, FunctionType | property | classmethod | staticmethod):
                method = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
                if name == "__call__" or not self._is_installed(getattr(method, "__code__", None)):
                    self._pending += [(method, attributes), (owner, self._attributes_in(method))]
            elif name in inherited and name != "__call__":
                self._watch(partial(inherited.get, name, _MISSING), attributes)
                self._watch(partial(own.get, name, _MISSING), attributes)


@contextmanager
def refusing_host_randomness(function: object, static: Iterable[object] = ()) -> Iterator[None]:
    """Raise an error if tracing `function` in this block draws numbers that the program would then reuse."""
    captures = Captures([function, *static], passed_to=function)
    before = captures.generator_states()
    yield
    if captures.generator_states() != before:
        raise AdamasError(
            "The function draws from NumPy's or Python's random generator. It runs only once, so every step "
            "would use the same numbers. Use ops.random_normal or ops.random_uniform, or pass the numbers in."
        )


class _Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    read_in_full: frozenset[str]
    """The variables that are used for more than `len(x)` or `x.shape`. A data set often is not."""


@lru_cache(maxsize=256)
def _names_of(code: CodeType) -> _Names:
    global_names, attributes, read_in_full = set(), set(), set()
    steps = [step for each in _with_nested(code) for step in dis.get_instructions(each)]
    for before, step, after in zip([steps[-1], *steps], steps, steps[1:], strict=False):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            attributes.add(step.argval)
        if step.opname == "LOAD_GLOBAL":
            global_names.add(step.argval)
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            is_length = (before.opname, before.argval) == ("LOAD_GLOBAL", "len") and "CALL" in after.opname
            if not is_length and not (after.opname == "LOAD_ATTR" and after.argval in _METADATA):
                read_in_full.add(step.argval)
    return _Names(frozenset(global_names), frozenset(attributes), frozenset(read_in_full))


def _variables_of(function: FunctionType) -> dict[str, Callable[[], object]]:
    """Return a reader for each global and closure variable that a function names."""
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    variables = {name: partial(function.__globals__.get, name, _MISSING) for name in _names_of(code).globals}
    return {**variables, **{name: partial(_contents, cell) for name, cell in cells}}


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has not been assigned.
        return _MISSING


def _state_reader(value: Any) -> Callable[[], object] | None:
    """If this is a random generator, or a method of one, return a function that reads its state."""
    is_method = type(value) in (MethodType, BuiltinMethodType)
    generator = value.__self__ if is_method else value
    kind = type(generator)
    if kind is random.Random:
        return generator.getstate  # type: ignore[no-any-return]
    # Naming the module's classes would import it. Cython's metaclass has no string for its module.
    if not str(kind.__module__).startswith("numpy.random"):
        return None
    if kind is np.random.Generator:
        return lambda: generator.bit_generator.state
    return generator.get_state if kind is np.random.RandomState else None


def _bytes_of(array: Any) -> Any:
    """Return the array's bytes, as a view if it is contiguous, so that comparing them copies nothing."""
    flat = np.asarray(array).ravel("K")
    return flat.tobytes() if flat.dtype.hasobject else flat.view(np.uint8).data


def _is_array(value: object) -> bool:
    return hasattr(type(value), "__array__") and not isinstance(value, Value | Weight | np.generic)


@cache
def _library_folders() -> tuple[str, ...]:
    packages = *site.getsitepackages(), site.getusersitepackages()
    # On Windows the list has the environment itself, which may hold the user's scripts.
    return *_OWN_FOLDERS, "<frozen", sysconfig.get_path("stdlib"), *(p for p in packages if "-packages" in p)
