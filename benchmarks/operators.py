"""Every family of operators, in usual and odd shapes, untuned on one thread, beside ONNX Runtime."""

import numpy as np
from onnx import helper
from small_models import compare, f32, i64, ints, model, rand, weights

OPERATORS = {}
IMAGE, ROWS, VOLUME = (1, 64, 56, 56), (512, 768), (1, 16, 16, 32, 32)


def case(name, nodes, constants=None, **inputs):
    """`nodes` compute `y`. An input is an array, or the shape of random floats."""

    def make():
        arrays = {key: rand(n, *x) if isinstance(x, tuple) else x for n, (key, x) in enumerate(inputs.items())}
        proto = model(f"() => (y) {{ {nodes} }}", 20, **constants or {})
        for key, array in arrays.items():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            proto.graph.input.append(helper.make_tensor_value_info(key, kind, array.shape))
        return proto, arrays

    OPERATORS[name] = make


def conv(name, image, filters, attributes="", operator="Conv"):
    case(name, f"y = {operator}<{attributes}>(x, w)".replace("<>", ""), {"w": weights(1, *filters)}, x=image)


def levels(seed, *shape):
    return ints(seed, 256, *shape).astype(np.uint8)


conv("depthwise 3x3", (1, 144, 56, 56), (144, 1, 3, 3), "group=144, pads=[1,1,1,1]")
conv("depthwise 3x3, stride 2", (1, 96, 112, 112), (96, 1, 3, 3), "group=96, pads=[1,1,1,1], strides=[2,2]")
conv("depthwise 7x7 on 14x14", (1, 384, 14, 14), (384, 1, 7, 7), "group=384, pads=[3,3,3,3]")
conv("depthwise 3x3 on 7x7", (1, 960, 7, 7), (960, 1, 3, 3), "group=960, pads=[1,1,1,1]")
conv("depthwise 31 taps", (1, 256, 500), (256, 1, 31), "group=256, pads=[15,15]")
conv("depthwise blur of 3 planes", (1, 3, 256, 256), (3, 1, 5, 5), "group=3, pads=[2,2,2,2]")
conv("conv in groups of 8", (1, 256, 28, 28), (256, 8, 3, 3), "group=32, pads=[1,1,1,1]")
conv("conv to 3 planes", (1, 32, 128, 128), (3, 32, 3, 3), "pads=[1,1,1,1]")
conv("conv of 1 plane to 1", (1, 1, 512, 512), (1, 1, 5, 5))
conv("conv 1x1", IMAGE, (256, 64, 1, 1))
conv("conv of patches", (1, 3, 224, 224), (192, 3, 16, 16), "strides=[16,16]")
conv("conv of a waveform", (1, 1, 32000), (128, 1, 10), "strides=[5]")
conv("transposed conv 4x4", (1, 64, 32, 32), (64, 32, 4, 4), "strides=[2,2], pads=[1,1,1,1]", "ConvTranspose")
conv("transposed depthwise", (1, 64, 32, 32), (64, 1, 4, 4), "group=64, strides=[2,2]", "ConvTranspose")

case("product of two inputs", "y = MatMul(a, b)", a=(256, 256), b=(256, 256))
case("product of tiny batches", "y = MatMul(a, b)", a=(20000, 3, 3), b=(20000, 3, 3))
case("product with a vector", "y = MatMul(a, b)", a=(2048, 512), b=(512,))
case("product to 2 columns", "y = MatMul(a, w)", {"w": weights(1, 512, 2)}, a=(2048, 512))
case("product of doubles", "y = MatMul(a, b)", a=rand(0, 192, 192).astype(float), b=rand(1, 192, 192).astype(float))
case("product of byte inputs", "y = MatMulInteger(a, b)", a=levels(0, 256, 256), b=levels(1, 256, 256))
case("einsum of outer products", 'y = Einsum<equation="bi,bj->bij">(a, b)', a=(64, 96), b=(64, 96))

case("max pool 3x3", "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)", x=(1, 64, 112, 112))
case("max pool 13x13", "y = MaxPool<kernel_shape=[13,13], pads=[6,6,6,6]>(x)", x=(1, 256, 20, 20))
case("max pool with indices", "m, y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", x=IMAGE)
case("average pool 3x3", "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", x=IMAGE)
case("average pool 7x7, stride 7", "y = AveragePool<kernel_shape=[7,7], strides=[7,7]>(x)", x=IMAGE)
case("average pool of a volume", "y = AveragePool<kernel_shape=[2,2,2], strides=[2,2,2]>(x)", x=VOLUME)
case("global average pool", "y = GlobalAveragePool(x)", x=(1, 2048, 7, 7))

case("sum of rows", "y = ReduceSum(x, axes)", {"axes": i64([1])}, x=ROWS)
case("sum of columns", "y = ReduceSum(x, axes)", {"axes": i64([0])}, x=ROWS)
case("sum of triples", "y = ReduceSum(x, axes)", {"axes": i64([1])}, x=(100000, 3))
case("maximum of all", "y = ReduceMax(x)", x=ROWS)
case("argmax of rows", "y = ArgMax<axis=1>(x)", x=(16, 32000))
case("argmax of planes", "y = ArgMax<axis=1>(x)", x=(1, 21, 128, 128))
case("softmax of rows", "y = Softmax(x)", x=ROWS)
case("softmax of pairs", "y = Softmax(x)", x=(100000, 2))
case("softmax of planes", "y = Softmax<axis=1>(x)", x=(1, 21, 128, 128))
case("layer norm", "y = LayerNormalization(x, s, b)", {"s": rand(1, 768), "b": rand(2, 768)}, x=ROWS)
case("instance norm", "y = InstanceNormalization(x, s, b)", {"s": rand(1, 64), "b": rand(2, 64)}, x=IMAGE)
case("local response norm", "y = LRN<size=5>(x)", x=IMAGE)
case("running sum of rows", "y = CumSum(x, axis)", {"axis": i64(1)}, x=ROWS)
case("running sum of columns", "y = CumSum(x, axis)", {"axis": i64(0)}, x=ROWS)

for function in ("Gelu", "Tanh", "Sin", "Softplus"):
    case(function.lower(), f"y = {function}(x)", x=ROWS)
case("power", "a = Abs(x) y = Pow(a, e)", {"e": f32(1.7)}, x=ROWS)
case("broadcast over triples", "y = Mul(x, k)", {"k": f32([1, 2, 3])}, x=(256, 512, 3))
case("sum of bytes", "y = Add(a, b)", a=levels(0, 1024, 1024), b=levels(1, 1024, 1024))
case("integer division", "y = Div(x, k)", {"k": i64(7)}, x=ints(0, 10**6, 200000))
case("where", "c = Less(a, b) y = Where(c, a, b)", a=ROWS, b=ROWS)
case("cast to halves", "y = Cast<to=10>(x)", x=ROWS)
case("quantize", "y = QuantizeLinear(x, s, z)", {"s": f32(0.011), "z": np.uint8(121)}, x=ROWS)
case("quantize dynamically", "y, s, z = DynamicQuantizeLinear(x)", x=ROWS)

case("transpose", "y = Transpose(x)", x=ROWS)
case("transpose of bytes", "y = Transpose(x)", x=levels(0, 1024, 1024))
case("transpose planes to pixels", "y = Transpose<perm=[0,2,3,1]>(x)", x=(1, 3, 384, 384))
case("depth to space", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', x=IMAGE)
case("space to depth", "y = SpaceToDepth<blocksize=2>(x)", x=IMAGE)
case("concat of pairs", "y = Concat<axis=1>(a, b)", a=(100000, 1), b=(100000, 1))
case("tile", "y = Tile(x, times)", {"times": i64([4, 4])}, x=(128, 130))
case("reflect padding", 'y = Pad<mode="reflect">(x, pads)', {"pads": i64([0, 0, 3, 3] * 2)}, x=IMAGE)
case("triangle", "y = Trilu(x)", x=ROWS)
case("gather of rows", "y = Gather(x, i)", x=(8000, 256), i=ints(1, 8000, 1024))
case("gather of columns", "y = Gather<axis=1>(x, i)", x=ROWS, i=ints(1, 768, 300))
case("gather of elements", "y = GatherElements<axis=1>(x, i)", x=ROWS, i=ints(1, 768, *ROWS))
case("scatter of rows", "y = ScatterND(x, i, u)", x=(4000, 128), i=np.arange(0, 4000, 8)[:, None], u=(500, 128))
case(
    "scatter that adds", 'y = ScatterND<reduction="add">(x, i, u)', x=(2000, 64), i=ints(1, 2000, 8000, 1), u=(8000, 64)
)
case("one hot", "y = OneHot(i, n, values)", {"n": i64(200), "values": f32([0, 1])}, i=ints(0, 200, 2000))
case("nonzero", "y = NonZero(x)", x=rand(0, *ROWS) > 0.8)
case("top 5 of 1000", "v, y = TopK(x, k)", {"k": i64([5])}, x=(256, 1000))
case("top 1", "v, y = TopK(x, k)", {"k": i64([1])}, x=(16, 32000))
case("sort", "v, y = TopK(x, k)", {"k": i64([20000])}, x=(20000,))
case("unique", "y = Unique(x)", x=ints(0, 5000, 20000))

for mode in ("nearest", "linear", "cubic"):
    case(f"resize {mode} by 2", f'y = Resize<mode="{mode}">(x, , k)', {"k": f32([1, 1, 2, 2])}, x=(1, 32, 56, 56))
case("resize a photo", 'y = Resize<mode="linear">(x, , , n)', {"n": i64([1, 3, 224, 224])}, x=(1, 3, 480, 640))
case("grid sample", "y = GridSample(x, grid)", x=(1, 32, 56, 56), grid=(1, 56, 56, 2))
case("fourier transform", "y = DFT(x)", x=(64, 1024, 1))

conv("conv 31x31 depthwise", (1, 32, 56, 56), (32, 1, 31, 31), "group=32, pads=[15,15,15,15]")
conv("conv 1x7", (1, 128, 17, 17), (128, 128, 1, 7), "pads=[0,3,0,3]")
conv("conv on 1x1 maps", (64, 256, 1, 1), (256, 256, 3, 3), "pads=[1,1,1,1]")
conv("conv on 2x2 maps", (8, 256, 2, 2), (256, 256, 3, 3), "pads=[1,1,1,1]")
conv("conv of 2 planes each", (1, 32, 56, 56), (64, 1, 3, 3), "group=32, pads=[1,1,1,1]")
conv("conv in 3 groups", (1, 60, 28, 28), (60, 20, 3, 3), "group=3, pads=[1,1,1,1]")
conv("conv of a filter bank", (1, 1, 16000), (514, 1, 512), "strides=[160]")
conv("conv of 255 taps", (1, 1, 48000), (1, 1, 255))
conv("conv causal and dilated", (1, 64, 2048), (64, 64, 2), "dilations=[512], pads=[512,0]")
conv("conv depthwise in a volume", VOLUME, (16, 1, 3, 3, 3), "group=16, pads=[1,1,1,1,1,1]")
conv("transposed conv by 8", (1, 128, 200), (128, 64, 16), "strides=[8], pads=[4,4]", "ConvTranspose")
conv("transposed conv of a volume", VOLUME, (16, 8, 2, 2, 2), "strides=[2,2,2]", "ConvTranspose")
case("conv with input weights", "y = Conv<pads=[1,1,1,1]>(x, w)", x=(1, 64, 28, 28), w=(64, 64, 3, 3))
case("correlation of two maps", "y = Conv<group=128>(x, w)", x=(1, 128, 29, 29), w=(128, 1, 5, 5))
case("product with a transposed input", "y = Gemm<transB=1>(a, b)", a=(128, 512), b=(256, 512))
case("gram matrix", "y = Gemm<transA=1>(a, a)", a=(4096, 64))
case("product of a long sum", "y = MatMul(a, b)", a=(4, 100000), b=(100000, 4))
case("weights times an input", "y = MatMul(w, b)", {"w": weights(1, 256, 256)}, b=(4, 256, 100))
case(
    "distances of all pairs",
    "d = Sub(a, b) s = Mul(d, d) y = ReduceSum(s, k)",
    {"k": i64([2])},
    a=(512, 1, 3),
    b=(1, 512, 3),
)
case("max pool of bytes", "y = MaxPool<kernel_shape=[3,3], strides=[2,2]>(x)", x=levels(0, 1, 64, 112, 112))
case("max pool of a waveform", "y = MaxPool<kernel_shape=[5], strides=[5]>(x)", x=(1, 64, 8000))
case("average pool of 101 taps", "y = AveragePool<kernel_shape=[101]>(x)", x=(1, 16, 4000))
case("maximum of bytes", "y = ReduceMax(x, axes)", {"axes": i64([1])}, x=levels(0, 1024, 1024))
case("mean of outer axes", "y = ReduceMean(x, axes)", {"axes": i64([0, 2])}, x=(64, 100, 60))
case("running sum of triples", "y = CumSum(x, axis)", {"axis": i64(0)}, x=(50000, 3))
case("channel shuffle", "r = Reshape(x, k) y = Transpose<perm=[0,2,1,3]>(r)", {"k": i64([1, 2, 32, -1])}, x=IMAGE)
case("transpose of 5 axes", "y = Transpose<perm=[0,1,3,4,2]>(x)", x=(1, 3, 85, 40, 40))
case("transpose of small matrices", "y = Transpose<perm=[0,2,1]>(x)", x=(10000, 5, 7))
case("pixels to floats", "t = Transpose<perm=[0,3,1,2]>(x) y = Cast<to=1>(t)", x=levels(0, 1, 480, 640, 3))
case("flip", "y = Slice(x, last, end, last, last)", {"last": i64([-1]), "end": i64([-9999])}, x=(512, 777))
case("flip colours", "y = Slice(x, last, end, last, last)", {"last": i64([-1]), "end": i64([-9])}, x=(480, 640, 3))
case("gather of triples", "y = Gather(x, i)", x=(8000, 3), i=ints(1, 8000, 100000))
case("gather of points", "y = GatherND(x, i)", x=(512, 512), i=ints(1, 512, 100000, 2))
case(
    "scatter of elements",
    'y = ScatterElements<reduction="add">(x, i, u)',
    x=(2000, 32),
    i=ints(1, 2000, 8000, 32),
    u=(8000, 32),
)
case(
    "scatter into a large table",
    "y = ScatterElements<axis=1>(x, i, u)",
    x=(16, 32000),
    i=np.tile(np.arange(50), (16, 1)),
    u=(16, 50),
)
case("compress", "y = Compress<axis=0>(x, keep)", x=(25000, 6), keep=rand(1, 25000) > 0)
case("top 2 of 8", "v, y = TopK(x, k)", {"k": i64([2])}, x=(8192, 8))
case("top 300 of 25000", "v, y = TopK(x, k)", {"k": i64([300])}, x=(25000,))
case("top 3 of columns", "v, y = TopK<axis=0>(x, k)", {"k": i64([3])}, x=(200, 1000))
case("resize pixels", 'y = Resize<mode="linear">(x, , , n)', {"n": i64([1, 224, 224, 3])}, x=(1, 480, 640, 3))
case("resize bytes", "y = Resize(x, , , n)", {"n": i64([1, 3, 640, 640])}, x=levels(0, 1, 3, 480, 500))
case("resize a volume", 'y = Resize<mode="linear">(x, , k)', {"k": f32([1, 1, 2, 2, 2])}, x=(1, 8, 16, 16, 16))
case(
    "resize with corners aligned",
    'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , n)',
    {"n": i64([1, 21, 257, 257])},
    x=(1, 21, 33, 33),
)
case("fold patches", "y = Col2Im(x, size, block)", {"size": i64([58, 58]), "block": i64([3, 3])}, x=(1, 288, 3136))
case(
    "suppression",
    "y = NonMaxSuppression(b, s, most, overlap)",
    {"most": i64([100]), "overlap": f32([0.5])},
    b=(1, 3000, 4),
    s=(1, 4, 3000),
)
case(
    "regions",
    "y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2>(x, r, i)",
    x=IMAGE,
    r=abs(rand(1, 50, 4)) * 25 + f32([0, 0, 27, 27]),
    i=ints(0, 1, 50),
)

if __name__ == "__main__":
    compare(OPERATORS, __doc__)
