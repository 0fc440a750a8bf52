"""If, Loop and Scan agree with ONNX Runtime, and stay native where their shapes allow it."""

import numpy as np
import pytest
from onnx_models import assert_same, check, floats, onnx_runtime, parse, run

import tilewright
from tilewright.base.errors import TilewrightError

ENDLESS = 2**63 - 1


def check_with_one_compile(model, first, *others):
    compiled = tilewright.compile(model, inputs=first, on_miss="error")
    for feeds in (first, *others):
        assert_same(list(compiled.run(feeds).values()), onnx_runtime(model, feeds))


def loop(nodes, limit="n", condition="c", **constants):
    """Its body takes `i`, `go` and `s`, and gives `on`, the next state `t` and a record `r`."""
    body = f"body (int64 i, bool go, float[] s) => (bool on, float[] t, float[] r) {{ {nodes} }}"
    call = f"y, z = Loop({limit}, {condition}, x) <body = {body}>"
    return parse(f"g (float[N] x, int64 n, bool c, float bound) => (float[] y, float[] z) {{ {call} }}", **constants)


def feeds(n, c=True, bound=1e9, size=3):
    return {"x": np.ones(size, np.float32), "n": np.array(n), "c": np.array(c), "bound": np.array(bound, np.float32)}


COUNTING = "on = Identity(go) f = Cast<to = 1>(i) t = Add(s, f) r = Identity(s)"
GROWING = "t = Add(s, x) m = ReduceMax<keepdims = 0>(t) on = Less(m, bound) r = Mul(s, t)"


def test_if_runs_only_the_branch_that_is_taken():
    model = parse(
        """g (bool[1] c, float[N] x) => (float[] y) {
            e = Exp(x)
            y = If(c) <then_branch = a () => (float[] t) { t = Reshape(e, s) },
                       else_branch = b () => (float[] t) { t = Add(e, x) }>
        }""",
        s=[2, 2],
    )
    check(model, *[{"c": np.array([c]), "x": floats(n)} for c, n in [(True, 4), (False, 4), (False, 5), (True, 4)]])


def test_an_inner_name_hides_an_outer_one_only_inside():
    model = parse(
        """g (float[3] x, int64 n) => (float[3] y) {
            k = Neg(x)
            a = Loop(n, "", k) <body = b (int64 i, bool go, float[3] x) => (bool go, float[3] t) { t = Mul(x, k) }>
            y = Add(a, x)
        }"""
    )
    x = floats(3)
    assert_same(run(model, {"x": x, "n": np.array(2)}), [(-x) ** 3 + x])


def test_a_record_shows_the_state_before_its_update():
    check(loop(COUNTING), feeds(4), feeds(1), feeds(5, size=7))


@pytest.mark.parametrize("condition", ["c", '""'])
def test_a_trip_count_from_data_costs_no_compile(condition):
    check_with_one_compile(loop(COUNTING, condition=condition), feeds(4), feeds(2), feeds(300))


@pytest.mark.parametrize(("limit", "n"), [("n", 20), ("n", ENDLESS), ("n", 10**9), ('""', 0)])
def test_a_condition_from_data_costs_no_compile(limit, n):
    check_with_one_compile(loop(GROWING, limit), *[feeds(n, bound=bound) for bound in (5, 3, 100)])


@pytest.mark.parametrize("given", [feeds(0), feeds(-2), feeds(5, c=False)])
def test_a_loop_may_take_no_step(given):
    assert_same(run(loop(GROWING), given), [given["x"], np.zeros((0, 3), np.float32)])


def test_a_loop_without_records_needs_one_compile_for_any_count():
    model = parse(
        """g (float[3] x, float[3] w, int64 n) => (float[3] a, float[3] b) {
            a, b = Loop(n, "", x, w) <body = swap (int64 i, bool go, float[3] p, float[3] q)
                => (bool on, float[3] s, float[3] t) { on = Identity(go) s = Neg(q) t = Identity(p) }>
        }"""
    )
    check_with_one_compile(model, *[{"x": floats(3), "w": floats(3, seed=1), "n": np.array(n)} for n in (3, 0, 1, 50)])


def test_branches_and_loops_inside_a_loop_stay_native():
    nodes = """
        on = Identity(go) odd = Mod(i, two) flag = Cast<to = 9>(odd)
        u = If(flag) <then_branch = a () => (float[] e) { e = Cos(s) },
                      else_branch = b () => (float[] e) { e = Neg(s) }>
        t = Loop(i, "", u) <body = inner (int64 j, bool g, float[] p) => (bool h, float[] q) {
            h = Identity(g) q = Add(p, x)
        }>
        r = Identity(u)
    """
    check_with_one_compile(loop(nodes, two=2), feeds(4), feeds(9))


def test_a_shape_that_is_passed_through_a_loop_stays_known():
    model = parse(
        """g (float[2, 3] x, int64 n) => (int64[2] same, float[2, 3] y) {
            shape = Shape(x)
            same, y = Loop(n, "", shape, x) <body = b (int64 i, bool go, int64[2] d, float[2, 3] s)
                => (bool on, int64[2] e, float[2, 3] t) {
                on = Identity(go) e = Identity(d) u = Transpose(s) t = Reshape(u, d)
            }>
        }"""
    )
    check_with_one_compile(model, *[{"x": floats(2, 3), "n": np.array(n)} for n in (3, 0, 7)])


def test_a_branch_that_is_never_taken_need_not_fit_the_shapes():
    nodes = """
        on = Identity(go) never = Less(i, zero) r = Identity(s)
        t = If(never) <then_branch = a () => (float[] e) { e = Reshape(s, square) },
                       else_branch = b () => (float[] e) { e = Add(s, x) }>
    """
    check(loop(nodes, zero=0, square=[2, 2]), feeds(3))


def test_a_branch_that_is_not_taken_cannot_fail():
    nodes = """
        on = Identity(go) inside = Less(i, three)
        r = If(inside) <then_branch = a () => (float[] e) { e = Gather(x, i) },
                        else_branch = b () => (float[] e) { e = Identity(bound) }>
        t = Add(s, r)
    """
    check(loop(nodes, three=3), feeds(5, bound=2))


@pytest.mark.parametrize(
    "nodes",
    [
        "on = Identity(go) t = Concat<axis = 0>(s, x) r = ReduceSum(t)",
        "on = Identity(go) k = Unsqueeze(i, zero) p = Expand(bound, k) r = ReduceSum(p) t = Add(s, r)",
        "t = Concat<axis = 0>(s, s) r = ReduceSum<keepdims = 0>(t) on = Less(r, bound)",
    ],
)
def test_a_loop_whose_shapes_change_is_unrolled(nodes):
    check(loop(nodes, zero=[0]), feeds(4, bound=10), feeds(2))


def test_a_fault_in_a_step_names_its_node():
    with pytest.raises(TilewrightError, match=r"node 'r' \(Gather\)"):
        run(loop("on = Identity(go) r = Gather(x, i) t = Add(s, r)"), feeds(4))


def test_random_operators_draw_anew_in_every_node_and_step():
    nodes = "on = Identity(go) a = RandomUniformLike(s) b = RandomUniformLike(s) r = Concat<axis = 0>(a, b) t = Neg(s)"
    assert len(np.unique(run(loop(nodes), feeds(4))[1])) == 4 * 6


def test_a_loop_that_cannot_end_is_refused():
    with pytest.raises(TilewrightError, match="never ends"):
        run(loop(COUNTING, '""', '""'), feeds(0))


SCAN_BODY = "body = b (float[2] s, float[2] p, float[2] q) => (float[] t, float[] r) { r = Mul(s, p) t = Add(r, q) }"


@pytest.mark.parametrize("backward", [0, 1])
def test_scan_follows_its_axes_and_directions(backward):
    model = parse(
        f"""g (float[2] h, float[T, 2] a, float[2, T] b) => (float[2] y, float[2, T] z) {{
            y, z = Scan(h, a, b) <num_scan_inputs = 2, scan_input_axes = [0, -1],
                                  scan_input_directions = [{backward}, 1],
                                  scan_output_axes = [-1], scan_output_directions = [{backward}], {SCAN_BODY}>
        }}"""
    )
    check(model, *[{"h": floats(2), "a": floats(steps, 2), "b": floats(2, steps)} for steps in (5, 1, 40)])


@pytest.mark.parametrize("lengths", ["n", '""'])
def test_scan_of_opset_8_has_a_batch_axis(lengths):
    model = parse(
        f"""g (int64[3] n, float[3, 2] h, float[3, 4, 2] a) => (float[3, 2] y, float[3, 4, 2] z) {{
            y, z = Scan({lengths}, h, a, a) <num_scan_inputs = 2, directions = [0, 1], {SCAN_BODY}>
        }}""",
        opset=8,
    )
    check(model, {"n": np.array([4, 1, 3]), "h": floats(3, 2), "a": floats(3, 4, 2)})


@pytest.mark.parametrize("use", ["v = Identity(picked)", "n = Cast<to=7>(picked)  v = ConstantOfShape(n)"])
def test_a_loop_that_takes_no_step_does_not_fail_on_its_body(use):
    model = parse(
        f"""g (int64 steps, float[3] table, int64[1] at, float[1] start) => (float[1] y) {{
            y = Loop(steps, "", start) <body = step (int64 i, bool go, float[1] total) => (bool on, float[1] next) {{
                picked = Gather(table, at)  {use}  s = ReduceSum(v)  next = Add(total, s)  on = Identity(go) }}> }}"""
    )

    def feeds(steps, at):
        return {"steps": np.array(steps), "table": np.float32([2, 3, 4]), "at": np.array([at]), "start": floats(1)}

    check(model, feeds(2, 1), feeds(0, 99), feeds(1, 2))
    with pytest.raises(tilewright.TilewrightError, match="out of range"):
        run(model, feeds(1, 99))
