"""Small models of the kinds that have been slow in other engines, untuned on one thread, beside ONNX Runtime."""

import numpy as np
from small_models import compare, f32, i64, ints, model, rand, weights

CLIFFS = {}


def cliff(make):
    """Register what gives a model and its inputs."""
    CLIFFS[make.__name__] = make
    return make


# Denormal numbers. Compare with normal_weights; the penalty is far larger on Intel than on AMD.


def bottleneck(dtype=np.float32, dead_share=0.0, data_scale=1.0):
    w = {"a": weights(2, 64, 128, 1, 1), "b": weights(3, 64, 64, 3, 3), "c": weights(4, 128, 64, 1, 1)}
    for value in w.values():
        value[: int(len(value) * dead_share)] *= np.float32(1e-39)
    t = "float16" if dtype is np.float16 else "float"
    return model(
        f"""({t}[1,128,56,56] x) => ({t}[1,128,56,56] y) {{
        p = Conv(x, a)
        q = Relu(p)
        r = Conv<pads=[1,1,1,1]>(q, b)
        s = Relu(r)
        t = Conv(s, c)
        y = Add(t, x)
    }}""",
        **{k: v.astype(dtype) for k, v in w.items()},
    ), {"x": (rand(1, 1, 128, 56, 56) * data_scale).astype(dtype)}


@cliff
def normal_weights():
    """A residual bottleneck with ordinary weights: the control for the denormal and float16 models."""
    return bottleneck()


@cliff
def denormal_weights():
    """The same block after weight decay has left a quarter of the filters denormal."""
    return bottleneck(dead_share=0.25)


# Float16 models


@cliff
def float16_convs():
    """The same block converted to float16 throughout."""
    return bottleneck(np.float16)


# Unusual convolutions


@cliff
def grouped_conv():
    """A 3x3 convolution in 32 groups of 4 channels, between pointwise ones."""
    return model(
        """(float[1,32,56,56] x) => (float[1,32,56,56] y) {
        p = Conv(x, a)
        q = Relu(p)
        r = Conv<group=32, pads=[1,1,1,1]>(q, b)
        s = Relu(r)
        y = Conv(s, c)
    }""",
        a=weights(2, 128, 32, 1, 1),
        b=weights(3, 128, 4, 3, 3),
        c=weights(4, 32, 128, 1, 1),
    ), {"x": rand(1, 1, 32, 56, 56)}


@cliff
def dilated_pyramid():
    """Three 3x3 convolutions with dilations of 6, 12 and 18 on a 33x33 map, mostly over padding."""
    return model(
        """(float[1,256,33,33] x) => (float[1,192,33,33] y) {
        p = Conv<dilations=[6,6], pads=[6,6,6,6]>(x, a)
        q = Conv<dilations=[12,12], pads=[12,12,12,12]>(x, b)
        r = Conv<dilations=[18,18], pads=[18,18,18,18]>(x, c)
        y = Concat<axis=1>(p, q, r)
    }""",
        **{k: weights(2 + n, 64, 256, 3, 3) for n, k in enumerate("abc")},
    ), {"x": rand(1, 1, 256, 33, 33)}


@cliff
def conv3d_encoder(sizes="24,48,48", pooled="12,24,24"):
    """Two 3-D convolutions and a 3-D pool on a single-channel volume."""
    return model(
        f"""(float[1,1,{sizes}] x) => (float[1,32,{pooled}] y) {{
        p = Conv<pads=[1,1,1,1,1,1]>(x, a)
        q = Relu(p)
        r = Conv<pads=[1,1,1,1,1,1]>(q, b)
        s = Relu(r)
        y = MaxPool<kernel_shape=[2,2,2], strides=[2,2,2]>(s)
    }}""",
        a=weights(2, 16, 1, 3, 3, 3),
        b=weights(3, 32, 16, 3, 3, 3),
    ), {"x": rand(1, 1, 1, 24, 48, 48)}


@cliff
def convtranspose_overlap_add():
    """An inverse short-time Fourier transform written as ConvTranspose: long kernel, long stride, one output."""
    return model(
        """(float[1,514,300] x) => (float[1,1,38784] y) {
        y = ConvTranspose<strides=[128]>(x, w)
    }""",
        w=weights(2, 514, 1, 512, fan_in=2056),
    ), {"x": rand(1, 1, 514, 300)}


# Resampling and moving data


@cliff
def resize_photo_antialiased():
    """Preprocessing inside the model: a 720p frame shrunk to 224x224 with an antialiased cubic filter."""
    return model(
        """(float[1,3,720,1280] x) => (float[1,3,224,224] y) {
        y = Resize<mode="cubic", antialias=1>(x, , , sizes)
    }""",
        18,
        sizes=i64([1, 3, 224, 224]),
    ), {"x": rand(1, 1, 3, 720, 1280)}


@cliff
def transpose_bytes_to_planes():
    """A 1080p frame of interleaved bytes turned into planes."""
    return model("""(uint8[1,1080,1920,3] x) => (uint8[1,3,1080,1920] y) {
        y = Transpose<perm=[0,3,1,2]>(x)
    }"""), {"x": ints(1, 256, 1, 1080, 1920, 3).astype(np.uint8)}


@cliff
def cumsum_along_time():
    """A running sum over 4,096 steps of 16 heads, as in linear attention: the summed axis is not the last."""
    return model(
        """(float[1,16,4096,64] x) => (float[1,16,4096,64] y) {
        y = CumSum(x, axis)
    }""",
        axis=i64(2),
    ), {"x": rand(1, 1, 16, 4096, 64)}


# Transforms


@cliff
def stft_400_points():
    """Five seconds of speech framed by 400 samples, which is no power of two."""
    return model(
        """(float[1,80000,1] x) => (float[1,498,201,2] y) {
        y = STFT(x, hop, window)
    }""",
        hop=i64(160),
        window=np.hanning(400).astype(np.float32),
    ), {"x": rand(1, 1, 80000, 1)}


# Selection


@cliff
def topk_of_vocabulary():
    """The best 50 of 128,000 logits for each of 16 sequences."""
    return model(
        """(float[16,128000] x) => (float[16,50] v, int64[16,50] i) {
        v, i = TopK(x, k)
    }""",
        k=i64([50]),
    ), {"x": rand(1, 16, 128000)}


# Recommenders and graphs


@cliff
def recommender_gathers():
    """26 embedding tables, each summed over 20 ids a row, then a small MLP."""
    lines = [
        f"i{n} = Gather<axis=1>(ids, k{n}) e{n} = Gather(t{n}, i{n}) s{n} = ReduceSum<keepdims=0>(e{n}, one)"
        for n in range(26)
    ]
    return model(
        f"""(int64[128,26,20] ids) => (float[128,1] y) {{
        {" ".join(lines)}
        c = Concat<axis=1>({", ".join(f"s{n}" for n in range(26))})
        h = MatMul(c, a)
        r = Relu(h)
        y = MatMul(r, b)
    }}""",
        one=i64([1]),
        a=weights(2, 832, 128, fan_in=832),
        b=weights(3, 128, 1, fan_in=128),
        **{f"k{n}": i64(n) for n in range(26)},
        **{f"t{n}": rand(10 + n, 10000, 32) for n in range(26)},
    ), {"ids": ints(1, 10000, 128, 26, 20)}


@cliff
def embedding_bag_loop(bags=192, seed=1):
    """Bags summed by a Loop that slices by offsets, as EmbeddingBag is exported."""
    offsets = np.concatenate([[0], np.cumsum(ints(seed, 40, bags))])
    return model(
        f"""(int64[n] ids, int64[{bags + 1}] offsets) => (float[{bags},64] y) {{
        y = Loop(count, yes) <body = bag (int64 i, bool go) => (bool again, float[64] total) {{
            at = Unsqueeze(i, zero)
            next = Add(at, one)
            start = Gather(offsets, at)
            end = Gather(offsets, next)
            some = Slice(ids, start, end, zero)
            rows = Gather(table, some)
            total = ReduceSum<keepdims=0>(rows, zero)
            again = Identity(go)
        }}>
    }}""",
        count=i64(bags),
        yes=np.array(True),
        zero=i64([0]),
        one=i64([1]),
        table=rand(2, 20000, 64),
    ), {"ids": ints(seed + 1000, 20000, int(offsets[-1])), "offsets": i64(offsets)}


# Small work


@cliff
def mlp_batch_one():
    """Six dense layers of 1,000 units on a single row."""
    lines = [f"g{n} = Gemm<transB=1>(h{n}, w{n}, b{n}) h{n + 1} = Relu(g{n})" for n in range(6)]
    return model(
        f"(float[1,1000] h0) => (float[1,1000] h6) {{ {' '.join(lines)} }}",
        **{f"w{n}": weights(2 + n, 1000, 1000) for n in range(6)},
        **{f"b{n}": rand(20 + n, 1000) for n in range(6)},
    ), {"h0": rand(1, 1, 1000)}


@cliff
def many_tiny_ops():
    """A tabular pipeline that imputes, scales and clips each of 200 columns on its own: 1,201 nodes."""
    lines = [
        f"""c{n} = Gather<axis=1>(x, k{n}) m{n} = IsNaN(c{n}) f{n} = Where(m{n}, mean{n}, c{n})
        s{n} = Sub(f{n}, mean{n}) d{n} = Div(s{n}, spread{n}) z{n} = Clip(d{n}, low, high)"""
        for n in range(200)
    ]
    x = rand(1, 64, 200)
    x[x > 0.9] = np.nan
    return model(
        f"""(float[64,200] x) => (float[64,200] y) {{
        {" ".join(lines)}
        y = Concat<axis=1>({", ".join(f"z{n}" for n in range(200))})
    }}""",
        low=f32(-1),
        high=f32(1),
        **{f"k{n}": i64([n]) for n in range(200)},
        **{f"mean{n}": v for n, v in enumerate(rand(2, 200))},
        **{f"spread{n}": v for n, v in enumerate(rand(3, 200) + 2)},
    ), {"x": x}


if __name__ == "__main__":
    compare(CLIFFS, __doc__)
