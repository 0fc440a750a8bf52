"""What every level of the IR is made of: immutable, interned terms, and the traversals over them.

Building a term that already exists returns the existing object. So equality is identity, hashing takes constant time,
and a common subexpression is shared from the moment it is built.
"""

from __future__ import annotations

import functools
import gc
import os
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, cast, dataclass_transform, overload

T = TypeVar("T")
P = ParamSpec("P")

_RARE_COLLECTIONS = 200_000  # New objects between two runs of the cycle collector.
_REMEMBERED_CALLS = 2**14
_NO_VARIABLES: frozenset[Term] = frozenset()

_CREATING = threading.RLock()
os.register_at_fork(before=_CREATING.acquire, after_in_parent=_CREATING.release, after_in_child=_CREATING.release)

# Its entries go through `dict.pop` as the callback, which runs no Python code. A `WeakValueDictionary` took a tenth of
# a compile, and its callbacks swallow a Ctrl-C that arrives during them.
_LIVING: dict[Hashable, weakref.ref[Any]] = {}


_MEMOS: list[Any] = []  # Every `memoized` function.
_BUILDS: list[None] = []  # An item for each `building_many` block that is open.


@contextmanager
def building_many() -> Iterator[None]:
    """Python's cycle collector would visit each new term again and again, for a fifth of a compile."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], _RARE_COLLECTIONS))
    _BUILDS.append(None)
    try:
        yield
    finally:
        _BUILDS.pop()
        for memo in () if _BUILDS else _MEMOS:
            memo.cache_clear()
        gc.set_threshold(*usual)


def memoized(function: Callable[P, T]) -> Callable[P, T]:
    """Remembers results only within `building_many`, since a term may hold on to a whole model."""
    memo = functools.lru_cache(_REMEMBERED_CALLS)(function)
    _MEMOS.append(memo)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> T:
        return (memo if _BUILDS else function)(*arguments, **keywords)

    return cast("Callable[P, T]", call)


class cached(Generic[T]):  # noqa: N801 - reads as a decorator
    """`functools.cached_property` without its lock, which costs more than most of what is cached here."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value


@dataclass_transform(frozen_default=True, eq_default=False)
class _Interned(type):
    __match_args__: tuple[str, ...]

    def __init__(cls, *arguments: Any) -> None:
        super().__init__(*arguments)
        own = [name for name in vars(cls).get("__annotations__", ()) if not name.startswith("__")]
        cls.__match_args__ = (*getattr(cls, "__match_args__", ()), *own)  # type: ignore[misc]

    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        if (known := _LIVING.get(key)) is not None and (term := known()) is not None:
            return term
        term = object.__new__(cls)  # type: ignore[arg-type]
        term.__dict__.update(zip(cls.__match_args__, fields, strict=True), fields=fields)
        term.__post_init__()
        with _CREATING:
            while (known := _LIVING.get(key)) is not None:
                if (rival := known()) is not None:
                    return rival
                time.sleep(0)  # An equal term has just died in another thread, whose callback is about to remove it.
            _LIVING[key] = weakref.ref(term, functools.partial(_LIVING.pop, key))
        return term


class Term(metaclass=_Interned):
    """Like a frozen dataclass, built from positional `fields`. Its children are the terms in those, in tuples too."""

    if TYPE_CHECKING:

        @property
        def fields(self) -> tuple[Any, ...]: ...

    @cached
    def children(self) -> tuple[Term, ...]:
        return tuple(_terms_in(self.fields))

    @cached
    def descendants(self) -> tuple[Term, ...]:
        return _distinct(self.children)

    def __post_init__(self) -> None:
        pass

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("terms are immutable")

    def rebuild(self, *fields: Any) -> Any:
        """This kind of term over other fields, simplified. An index may simplify to a plain `int`."""
        return type(self)(*fields)

    @cached
    def variables(self) -> frozenset[Term]:
        """Every `Variable` in this term."""
        found = _NO_VARIABLES
        for child in self.children:
            own = child.variables
            found = own if found <= own else found if own <= found else found | own
        return found

    @cached
    def sort_key(self) -> str:
        """Orders terms alike in every process, which keeps kernel keys stable."""
        return f"~{type(self).__name__}{zlib.crc32(repr(map_terms(self.fields, lambda t: t.sort_key)).encode())}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.fields

    def __repr__(self) -> str:
        from tilewright.compiler.ir.printer import show  # noqa: PLC0415 - the printer knows every kind of term

        return show(self)


class Variable(Term):
    """A term that stands for something else, and that `substitute` can replace."""

    @property
    def variables(self) -> frozenset[Term]:
        # Not cached: a term that held itself would outlive its last user.
        return self._inner_variables | {self}

    @cached
    def _inner_variables(self) -> frozenset[Term]:
        return variables(self.children)


def _terms_in(fields: Iterable[Any]) -> list[Term]:
    found: list[Term] = []
    for field in fields:
        if type(field) is tuple:
            found += _terms_in(field)
        elif isinstance(field, Term):
            found.append(field)
    return found


def map_terms(field: Any, change: Callable[[Any], Any]) -> Any:
    if type(field) is tuple:
        mapped = []
        for item in field:  # A comprehension would be one more call.
            if type(item) is tuple:
                mapped.append(map_terms(item, change))
            else:
                mapped.append(change(item) if isinstance(item, Term) else item)
        return tuple(mapped)
    return change(field) if isinstance(field, Term) else field


def variables(root: object) -> frozenset[Term]:
    """The variables of a term, an integer, or a tuple of them."""
    if isinstance(root, Term):
        return root.variables
    return frozenset().union(*[term.variables for term in _terms_in([root])])


@overload
def walk(root: object) -> list[Term]: ...
@overload
def walk(root: object, kind: type[T]) -> list[T]: ...
def walk(root: object, kind: type[Any] = Term) -> list[Any]:
    """Each distinct term of this kind under `root`, children first."""
    found = (*root.descendants, root) if isinstance(root, Term) else _distinct(_terms_in([root]))
    return list(found) if kind is Term else [term for term in found if isinstance(term, kind)]


def _distinct(roots: Iterable[Term]) -> tuple[Term, ...]:
    seen: dict[Term, None] = {}
    path: list[Term] = []
    pending = [iter(roots)]
    while pending:
        for term in pending[-1]:
            if term not in seen:
                path.append(term)
                pending.append(iter(term.children))
                break
        else:
            pending.pop()
            if path:
                seen[path.pop()] = None
    return tuple(seen)


def transform(root: T, change: Callable[[Any], Any]) -> T:
    """Rebuild bottom-up. `change` sees each term after its children, and returns a replacement or None."""
    done: dict[Term, Any] = {}

    def visit(term: Term) -> Any:
        if term not in done:
            rebuilt = term
            if any([visit(child) is not child for child in term.children]):  # noqa: C419 - visits them all
                rebuilt = term.rebuild(*map_terms(term.fields, visit))
            changed = change(rebuilt) if type(rebuilt) is type(term) else None
            done[term] = rebuilt if changed is None else changed
        return done[term]

    result: T = map_terms(root, visit)
    return result


def replaced(root: T, old: Term, new: object) -> T:
    """Replace one term, of any kind."""
    return transform(root, lambda term: new if term is old else None)


def substitute(root: T, values: Mapping[Any, Any]) -> T:
    """Replace variables, all at once, and simplify what that makes possible."""
    done = dict(values)
    replaced = frozenset(values)

    def visit(term: Term) -> Any:
        result = done.get(term)
        if result is None:
            untouched = replaced.isdisjoint(term.variables)
            result = done[term] = term if untouched else term.rebuild(*map_terms(term.fields, visit))
        return result

    result: T = map_terms(root, visit)
    return result
