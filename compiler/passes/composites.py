"""Composites become templates where the target and the numerics allow, and else their plain definitions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tilewright.compiler.config import Config
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.composites import Append, BlockProduct, CachedAttention, Form, composite, form_of
from tilewright.compiler.ir.dim import Dim, Loaded
from tilewright.compiler.ir.expr import Expr, Load
from tilewright.compiler.ir.graph import Graph, Tensor, compute, computed
from tilewright.compiler.ir.term import Term, substitute, transform, walk
from tilewright.compiler.passes.choices import Choices
from tilewright.compiler.passes.fidelity import Fidelity, is_allowed
from tilewright.compiler.passes.patterns import binding, loaded, reduce_in, with_body
from tilewright.compiler.passes.rewriting import Context, Rule, rewrite, rule
from tilewright.compiler.passes.templates.attention import attended
from tilewright.compiler.passes.templates.block_product import Panels, byte_dot, multiplied
from tilewright.compiler.passes.templates.cache import appended
from tilewright.compiler.passes.templates.operands import holder

F = TypeVar("F", bound=Form)

MOST_MAPS = 16  # Between a product and its slice: a bias, casts, and a cap on the logits.


def expand_composites(graph: Graph, config: Config, choices: Choices) -> Graph:
    if not _forms(graph, Form):
        return graph
    graph = rewrite(graph, [slice_before_product], config, choices)
    products = _forms(graph, BlockProduct).values() if is_allowed(Fidelity.KEEPS_EXACT, config.numerics, bool) else ()
    panels = {holder(form.packed): (form, Panels.of(form, config.target)) for form in products if _suits(form, config)}
    each = [_share_panels(panels), _grow_in_place(graph), _multiply_blocks(panels), append_in_place, attend, spell_out]
    return rewrite(graph, each, config, choices)


def _forms(graph: Graph, kind: type[F]) -> dict[Tensor, F]:
    return {tensor: form for tensor in computed(graph) if isinstance(form := form_of(tensor), kind)}


def _suits(form: BlockProduct, config: Config) -> bool:
    weights = (form.packed, form.scales, *([] if form.zeros is None else [form.zeros]))
    return all(each.is_constant for each in weights) and byte_dot(form, config.target) is not None


@rule(Fidelity.EXACT)
def slice_before_product(tensor: Tensor, context: Context) -> Tensor | None:
    """f(x @ W)[:, -1:]  ->  f(x[:, -1:] @ W). Other products need no rule, since a slice takes them in as it fuses."""
    view = tensor.body
    if not isinstance(view, Load) or form_of(tensor) is not None or view.source.rank != tensor.rank:
        return None
    cut = [
        n for n in range(tensor.rank) if (view.indices[n], view.source.shape[n]) != (tensor.axes[n], tensor.shape[n])
    ]
    if len(cut) != 1 or cut[0] == tensor.rank - 1:
        return None
    (axis,) = cut
    start = view.indices[axis] - tensor.axes[axis]
    return _sliced(loaded(view), (axis, start, tensor.shape[axis]), context) if dim.is_size(start) else None


def _sliced(tensor: Tensor, cut: tuple[int, Dim, Dim], context: Context, maps: int = MOST_MAPS) -> Tensor | None:
    form, body = form_of(tensor), tensor.body
    if maps < 0 or context.readers[tensor] > 1 or body is None or reduce_in(body) is not None:
        return None
    plain = tensors.narrow(tensor, *cut)
    if isinstance(form, BlockProduct) and isinstance(body, Load):
        product = BlockProduct(tensors.narrow(form.x, *cut), *form.fields[1:])
        return composite(tensors.narrow(loaded(body), *cut), product)
    match [load for load in walk(body, Load) if not loaded(load).is_constant]:
        case [load] if load.indices == tensor.axes and load.source.shape == tensor.shape and form is None:
            inner = _sliced(loaded(load), cut, context, maps - 1)
            if inner is not None and isinstance(plain.body, Load):
                moved = substitute(body, binding(tensor, plain.body.indices))
                return compute(plain.shape, lambda i: transform(moved, lambda t: inner[i] if _reads(t, load) else None))
    return None


def _reads(term: Term, like: Load) -> bool:
    return isinstance(term, Load) and term.source is like.source


def _multiply_blocks(panels: dict[Tensor, tuple[BlockProduct, Panels]]) -> Rule:
    @rule(Fidelity.KEEPS_EXACT)  # It rounds the data, but as the model itself says.
    def multiply(tensor: Tensor, context: Context) -> Tensor | None:
        form = form_of(tensor)
        if not isinstance(form, BlockProduct) or holder(form.packed) not in panels:
            return None
        first, laid_out = panels[holder(form.packed)]
        dot = byte_dot(form, context.target)
        return multiplied(form, laid_out, dot, context.target) if dot and form.fields[1:] == first.fields[1:] else None

    return multiply


def _share_panels(panels: dict[Tensor, tuple[BlockProduct, Panels]]) -> Rule:
    """A lookup in a product's weights, as in tied embeddings, reads the copy that the product has."""
    readers: dict[Tensor, Callable[[Dim], Expr]] = {packed: each.byte for packed, (_, each) in panels.items()}
    readers |= {holder(form.scales): each.scale for form, each in panels.values()}

    def from_panels(load: Term) -> Expr | None:
        if not isinstance(load, Load) or not walk(load, Loaded) or holder(loaded(load)) not in readers:
            return None
        return readers[holder(loaded(load))](load.offset).cast(load.dtype)

    @rule(Fidelity.EXACT)
    def share(tensor: Tensor, _: Context) -> Tensor | None:
        is_lookup = tensor.body is not None and walk(tensor.body, Loaded)
        return with_body(tensor, transform(tensor.body, from_panels)) if is_lookup and tensor.body is not None else None

    return share


@rule(Fidelity.EXACT)
def append_in_place(tensor: Tensor, context: Context) -> Tensor | None:
    form = form_of(tensor)
    return appended(form, tensor.shape[2], context.target) if isinstance(form, Append) else None


def _grow_in_place(graph: Graph) -> Rule:
    """concat(cache[:n], new)  ->  the first rows of the cache that has taken the new ones."""
    caches = {form.grown: (cache, form) for cache, form in _forms(graph, Append).items()}

    @rule(Fidelity.EXACT)
    def grow(tensor: Tensor, context: Context) -> Tensor | None:
        if context.original not in caches:
            return None
        cache, form = caches[context.original]
        past, new, start, end = map(context.now, (form.past, form.new, form.start, form.end))
        updated = appended(Append(past, new, start, end, form.clears, None), cache.shape[2], context.target)
        return tensors.narrow(updated, 2, 0, tensor.shape[2])

    return grow


@rule(Fidelity.KEEPS_EXACT)
def attend(tensor: Tensor, context: Context) -> Tensor | None:
    form = form_of(tensor)
    return attended(form, context.target) if isinstance(form, CachedAttention) else None


@rule(Fidelity.EXACT)
def spell_out(tensor: Tensor, _: Context) -> Tensor | None:
    return loaded(tensor.body) if form_of(tensor) is not None and isinstance(tensor.body, Load) else None
