"""The basic operations of `ir.ops` as LLVM instructions. None has undefined behaviour, whatever its operands."""

from __future__ import annotations

from tilewright.compiler.backend.emit.writer import Operand, Writer, literal, register_type
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.ops import LANE_PRODUCTS

_ROUNDING = {"sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "roundeven"}
_PAIR_PRODUCTS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_BYTE_PRODUCTS = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
# Those that also add, by the bits of their vectors: the intrinsic, and the type of its narrow elements.
_DOTS = {
    "byte_dot": ("x86.avx512.vpdpbusd.{bits}", "i8"),  # AVX-VNNI goes by the same name.
    "pair_dot": ("x86.avx512.vpdpwssd.{bits}", "i16"),
    "signed_byte_dot": ("aarch64.neon.sdot.v4i32.v16i8", "i8"),
    "bf16_dot": ("x86.avx512bf16.dpbf16ps.{bits}", "bfloat"),
}


def operate(out: Writer, op: str, dtype: DType, operands: list[Operand]) -> Operand:
    """`dtype` is the type of the operands, which all have one width."""
    if op == "select":
        return out.select(*operands)
    if op in LANE_PRODUCTS:
        return _lane_product(out, op, *operands)
    if op == "half_dot":
        a, b, total = operands
        halves = out.binary("add", out.convert("bitcast", total, "i16", 2 * a.width), _byte_products(out, a, b))
        return out.convert("bitcast", halves, a.scalar, a.width)
    return _on_floats(out, op, operands) if dtype.is_float else _on_integers(out, op, dtype.is_signed, operands)


def _on_floats(out: Writer, op: str, operands: list[Operand]) -> Operand:
    match op, operands:
        case "add" | "sub" | "mul" | "div", [a, b]:
            return out.binary(f"f{op}", a, b)
        case "lt" | "le" | "eq" | "ne", [a, b]:
            return out.binary("fcmp une" if op == "ne" else f"fcmp o{op}", a, b)
        case "larger" | "smaller", [a, b]:
            return out.select(out.binary("fcmp ogt" if op == "larger" else "fcmp olt", b, a), b, a)
        case "max" | "min", [a, b]:
            ordinary = _on_floats(out, "larger" if op == "max" else "smaller", operands)
            return out.select(out.binary("fcmp uno", b, b), b, ordinary)
        case "fma", _:
            return out.intrinsic("fmuladd", *operands)
        case "neg", [a]:
            return out.value(f"fneg {a}", a.scalar, a.width)
    return out.intrinsic("fabs" if op == "abs" else _ROUNDING[op], *operands)


def _on_integers(out: Writer, op: str, signed: bool, operands: list[Operand]) -> Operand:
    sign = "s" if signed else "u"
    match op, operands:
        case "add" | "sub" | "mul" | "and" | "or" | "xor", [a, b]:
            return out.binary(op, a, b)
        case "lt" | "le" | "eq" | "ne", [a, b]:
            return out.binary(f"icmp {sign if op[0] == 'l' else ''}{op}", a, b)
        case "max" | "larger" | "min" | "smaller", _:
            return out.intrinsic(sign + ("max" if op in ("max", "larger") else "min"), *operands)
        case "div" | "rem", [a, b]:
            return _divide(out, op, signed, a, b)
        case "shl" | "shr", [a, count]:
            last_bit = literal(int(a.scalar[1:]) - 1, a.scalar, a.width)
            if op == "shr" and signed:
                return out.binary("ashr", a, out.intrinsic("umin", count, last_bit))
            shifted = out.binary("shl" if op == "shl" else "lshr", a, count)
            return out.select(out.binary("icmp ule", count, last_bit), shifted, _zero(a))
        case "fma", [a, b, c]:
            return out.binary("add", out.binary("mul", a, b), c)
        case "neg", [a]:
            return out.binary("sub", _zero(a), a)
        case "not", [a]:
            return out.binary("xor", a, -1)
        case "abs", [a]:
            return out.intrinsic("smax", a, out.binary("sub", _zero(a), a)) if signed else a
    raise ValueError(f"no instruction for {op} on integers")


def _zero(like: Operand) -> Operand:
    return like._replace(name="zeroinitializer")


def _divide(out: Writer, op: str, signed: bool, a: Operand, b: Operand) -> Operand:
    """x86 traps on a divisor of 0, and on the lowest integer over -1. Both divide by 1 instead, and are put right."""
    by_zero = out.binary("icmp eq", b, 0)
    negates = out.binary("icmp eq", b, -1) if signed else literal("false", "i1", a.width)
    safe = out.select(out.binary("or", by_zero, negates), literal(1, a.scalar, a.width), b)
    result = out.binary(("s" if signed else "u") + op, a, safe)
    if op == "rem":
        return result
    return out.select(by_zero, _zero(a), out.select(negates, out.binary("sub", _zero(a), a), result))


def _lane_product(out: Writer, op: str, a: Operand, b: Operand, total: Operand | None = None) -> Operand:
    total = total or _zero(a)
    if a.width not in _PAIR_PRODUCTS:  # Fewer lanes than the narrowest instruction has.
        wide = [out.shuffle(x, None, [0, 1, 0, 1]) if x.width > 1 else out.widen(x, 4) for x in (a, b, total)]
        return out.lanes(_lane_product(out, op, *wide), 0, a.width)
    if op not in _DOTS:
        return out.binary("add", total, _pairwise_product(out, op, a, b))
    intrinsic, narrow = _DOTS[op]
    parts = [out.convert("bitcast", x, narrow, LANE_PRODUCTS[op].count * a.width) for x in (a, b)]
    return out.call(f"llvm.{intrinsic.format(bits=32 * a.width)}", a, total, *parts)


def _byte_products(out: Writer, a: Operand, b: Operand) -> Operand:
    """Summed by pairs, in 16 bits."""
    quarters = [out.convert("bitcast", x, "i8", 4 * a.width) for x in (a, b)]
    return out.call(f"llvm.x86.{_BYTE_PRODUCTS[a.width]}", Operand("", "i16", 2 * a.width), *quarters)


def _pairwise_product(out: Writer, op: str, a: Operand, b: Operand) -> Operand:
    if op == "quad_product":
        halves = [_byte_products(out, a, b), literal(1, "i16", 2 * a.width)]
    else:
        halves = [out.convert("bitcast", x, "i16", 2 * a.width) for x in (a, b)]
    intrinsic = "wasm.dot" if op == "wasm_pair_product" else f"x86.{_PAIR_PRODUCTS[a.width]}"
    return out.call(f"llvm.{intrinsic}", a, *halves)


def cast(out: Writer, operand: Operand, source: DType, to: DType) -> Operand:
    scalar = register_type(to)
    if to is DType.BOOL:
        return out.binary("fcmp une" if source.is_float else "icmp ne", operand, _zero(operand))
    if source.is_float and to.is_float:
        return out.convert("fpext" if to.size > source.size else "fptrunc", operand, scalar)
    if to.is_float:
        return out.convert("sitofp" if source.is_signed else "uitofp", operand, scalar)
    if source.is_float:
        # As C compilers do: through a signed integer that holds the whole range, and so wraps narrow ones around.
        through = "i64" if to.size == 8 or to is DType.U32 else "i32"
        whole = out.convert("fptoui" if to is DType.U64 else "fptosi", operand, through)
        operand = out.value(f"freeze {whole}", through, whole.width)  # Out of range is poison, until frozen.
    if operand.scalar == scalar:
        return operand
    narrows = int(scalar[1:]) < int(operand.scalar[1:])
    return out.convert("trunc" if narrows else "sext" if source.is_signed else "zext", operand, scalar)
