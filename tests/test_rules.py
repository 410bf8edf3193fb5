"""The rules for inputs, results, `out`, dtypes and empty axes, which hold for every operation."""

import array
import inspect
import re
import tempfile

import ml_dtypes
import numpy as np
import pytest

import numbanet as nn

from .operations import (
    FUNCTIONS,
    SMALL,
    arrays_of,
    assert_near,
    assert_refusal,
    assert_same_bits,
    every_function,
    every_key,
    map_arrays,
    results,
    takes_out,
)

SEVERAL_RESULTS = {"batch_norm_training", "attention_backward"}
SEVERAL_RESULTS |= {f"{kind}_norm_backward" for kind in ("batch", "layer", "rms", "group")}
FFTS = {"fft", "ifft", "rfft", "irfft"}
TAKE_ONLY_BYTES = {"matmul_integer", "conv_integer"}
PARAMETER_GRADIENTS = {"conv_backward_filter", "conv_backward_bias"}
TAKE_COMPLEX = {"fft", "ifft", "irfft", "concat", "permute", "pad", "scatter", "take", "lsh_projection"}
KEEP_INTEGERS = {
    "pad",
    "permute",
    "scatter",
    "take",
    "pool",
    "max_pool",
    "relu",
    "matmul",
    "eltwise",
    "add",
    "multiply",
    "concat",
}
# The operations that may refuse an empty axis of each kind.
NEED_CELLS = {
    "channels": r"(pad|take)(_backward)?",
    "filters": r"",
    "spatial": r"conv(?!_backward_bias).*|(max_|avg_)?(pool|pad|resize|cross_entropy)(_backward)?",
}

with_out = pytest.mark.parametrize("sample", list(filter(takes_out, FUNCTIONS)), ids=str)


def test_every_function_with_one_result_takes_out():
    assert {sample.name for sample in FUNCTIONS if not takes_out(sample)} <= SEVERAL_RESULTS


class OnlyDLPack:
    def __init__(self, x):
        self._x = x

    def __dlpack__(self, **options):
        return self._x.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._x.__dlpack_device__()


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def strided(x):
    return np.stack([x, x], axis=-1)[..., 0]


def unaligned(x):
    moved = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), 1)
    moved[...] = x
    return moved


def memory_mapped(x):
    with tempfile.TemporaryFile() as file:
        mapped = np.memmap(file, x.dtype, "w+", shape=x.size).reshape(x.shape)
    mapped[...] = x
    return mapped


ODD_OUTS = {
    "strided": strided,
    "reversed": lambda x: np.flip(np.flip(x).copy()) if x.ndim else x.copy(),
    "Fortran": lambda x: x.copy("F"),
    "unaligned": unaligned,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder()),
    "memory map": memory_mapped,
    "another dtype object": lambda x: x.copy().view(x.dtype.newbyteorder("=")),
}
ODD_INPUTS = ODD_OUTS | {
    "read-only": read_only,
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape) if x.ndim else x,
    "list": lambda x: x.tolist(),
    "buffer": memoryview,
    "DLPack": OnlyDLPack,
}


def clean_copy(value):
    x = np.from_dlpack(value) if isinstance(value, OnlyDLPack) else np.asarray(value)
    return np.array(x, x.dtype.name, order="C")


@every_function
def test_odd_inputs_give_the_result_of_a_clean_copy(sample):
    arguments = sample.arguments(SMALL)
    for kind, make_odd in ODD_INPUTS.items():
        if kind == "list" and sample.name in TAKE_ONLY_BYTES:  # a list holds int64
            continue
        expected = results(sample, map_arrays(lambda x, make_odd=make_odd: clean_copy(make_odd(x)), arguments))
        assert_same_bits(results(sample, map_arrays(make_odd, arguments)), expected, kind)


@pytest.mark.torch
@every_function
def test_pytorch_tensors_are_inputs(sample):
    import torch

    arguments = sample.arguments(SMALL)
    tensors = map_arrays(lambda x: torch.tensor(x, requires_grad=x.dtype.kind == "f"), arguments)
    assert_same_bits(results(sample, tensors), results(sample, arguments))


def test_byte_order_and_standard_library_arrays():
    assert nn.relu(np.array([1, -2, 3], ">f4")).tolist() == nn.relu(array.array("f", [1, -2, 3])).tolist() == [1, 0, 3]


@every_function
def test_what_is_not_an_array_of_numbers_is_refused(sample):
    arguments = sample.arguments(SMALL)
    for victim in arrays_of(arguments):
        with pytest.raises(TypeError, match="mask"):
            results(sample, map_arrays(lambda x, victim=victim: np.ma.array(x) if x is victim else x, arguments))
        for junk in victim.astype(str), victim.astype(object), [[1], [2, 3]], {}:
            with pytest.raises((TypeError, ValueError)):
                results(sample, map_arrays(lambda x, old=victim, new=junk: new if x is old else x, arguments))


@every_key
def test_inputs_are_unchanged_and_results_are_new(sample):
    arguments = sample.arguments(SMALL)
    first, second = results(sample, arguments), results(sample, arguments)
    assert_same_bits(arrays_of(arguments), arrays_of(sample.arguments(SMALL)))
    assert_same_bits(first, second)
    for result in first:
        assert type(result) is np.ndarray and result.flags.c_contiguous and result.flags.writeable
        assert not any(np.may_share_memory(result, other) for other in (*second, *arrays_of(arguments)))


@with_out
def test_odd_outs_are_filled_and_returned(sample):
    arguments = sample.arguments(SMALL)
    expected = results(sample, arguments)
    for kind, make_odd in ODD_OUTS.items():
        out = make_odd(np.full_like(expected[0], 77))
        returned = results(sample, arguments, out=out)
        assert returned[0] is out, kind
        assert_same_bits([clean_copy(out), *returned[1:]], expected, kind)


@with_out
def test_out_may_overlap_any_input(sample):
    arguments = sample.arguments(SMALL)
    expected = results(sample, arguments)[0]
    for victim in arrays_of(arguments):
        for shift in 0, 8:
            memory = np.zeros(victim.nbytes + expected.nbytes + shift, np.uint8)
            moved, out = (
                np.ndarray(victim.shape, victim.dtype, memory),
                np.ndarray(expected.shape, expected.dtype, memory, shift),
            )
            moved[...] = victim
            results(sample, map_arrays(lambda x, old=victim, new=moved: new if x is old else x, arguments), out=out)
            assert_same_bits([out], [expected])


@with_out
def test_a_wrong_out_is_refused_and_untouched(sample):
    arguments = sample.arguments(SMALL)
    right = np.zeros_like(results(sample, arguments)[0])
    for out in (
        np.zeros((*right.shape, 2), right.dtype),
        np.zeros(right.shape, "i2"),
        read_only(right),
        np.ma.array(right),
        [0],
    ):
        with pytest.raises((TypeError, ValueError), match="out"):
            results(sample, arguments, out=out)
        assert not np.any(out)


FOREIGN = [kind for name, kind in vars(ml_dtypes).items() if isinstance(kind, type) and issubclass(kind, np.generic)]
FOREIGN = [*(kind for kind in FOREIGN if kind is not ml_dtypes.bfloat16), "m8[s]", "M8[s]", "V2", "O", "T", "f4,f4"]


@pytest.mark.parametrize("dtype", list(map(np.dtype, FOREIGN)), ids=str)
def test_a_dtype_that_only_resembles_a_supported_one_is_refused(dtype):
    x, good = np.zeros(2, dtype), np.zeros(2, np.float32)
    for attempt in (
        lambda: nn.relu(x),
        lambda: nn.concat([good, x]),
        lambda: nn.add(x, 1),
        lambda: nn.relu(good, out=x),
        lambda: nn.Input(2, dtype),
        lambda: nn.plan(nn.add, nn.Input(2), x),
        lambda: nn.plan(nn.relu, nn.Input(2, "float32"))(x),
        lambda: nn.plan(lambda y: y.astype(dtype), nn.Input(2)),
    ):
        with pytest.raises(TypeError, match="has dtype"):
            attempt()


def recast(arguments, dtype):
    """The arguments with their data in another dtype. A hash's inputs are bytes, and stay as they are."""
    if "q" in arguments and "zero_point" in arguments and np.dtype(dtype).kind != "c":
        arguments = arguments | {"dtype": dtype}  # integers cannot tell `dequantize` which floats to make
    return (
        arguments
        if "seeds" in arguments
        else map_arrays(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, arguments)
    )


@every_key
def test_float64_is_native_and_agrees_with_float32(sample):
    arguments = sample.arguments(SMALL)
    singles, doubles = results(sample, arguments), results(sample, recast(arguments, "float64"))
    wider = {"float32": "float64", "complex64": "complex128"}
    assert [y.dtype.name for y in doubles] == [wider.get(y.dtype.name, y.dtype.name) for y in singles]
    assert_near(singles, doubles, 5e-5)


@every_function
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_is_computed_in_float32(sample, half):
    arguments = sample.arguments(SMALL)
    rounded = map_arrays(lambda x: x.astype(half).astype(x.dtype) if x.dtype.kind == "f" else x, arguments)
    expected, actual = results(sample, rounded), results(sample, recast(rounded, half))
    if expected[0].dtype == np.float32 and sample.name not in FFTS | PARAMETER_GRADIENTS:
        assert actual[0].dtype == half
    assert_near(actual, expected, float(ml_dtypes.finfo(half).eps))


@every_function
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32"])
def test_integers_stay_exact_or_become_floats(sample, dtype):
    arguments = sample.arguments(SMALL, dtype)
    actual = results(sample, arguments)
    if sample.name in KEEP_INTEGERS:
        assert actual[0].dtype == dtype
    elif sample.name not in {"lsh_projection", *FFTS, *TAKE_ONLY_BYTES}:  # the FFTs give NumPy's dtypes
        floats = np.result_type(dtype, np.float32)
        if "algorithm" in inspect.signature(sample.function).parameters:
            arguments["algorithm"] = "accurate"  # which is what "auto" means for integers
        assert_same_bits(
            actual, results(sample, map_arrays(lambda x: x.astype(floats) if x.dtype == dtype else x, arguments))
        )


@every_function
def test_complex_is_for_the_ffts_and_data_movement(sample):
    arguments = recast(sample.arguments(SMALL), "complex64")
    if sample.name in TAKE_ONLY_BYTES:
        arguments = map_arrays(lambda x: x.astype("complex64"), arguments)
    if sample.name in TAKE_COMPLEX:
        assert_near(
            results(sample, arguments),
            results(sample, sample.arguments(SMALL)),
            1e-6,
        )
    else:
        with pytest.raises(TypeError, match="complex"):
            results(sample, arguments)


@every_key
def test_an_empty_batch_gives_an_empty_result_or_a_sum_of_nothing(sample):
    if sample.name == "batch_norm_training":
        pytest.skip("the statistics of nothing are undefined")
    usual, empty = (results(sample, sample.arguments(SMALL._replace(batch=batch)))[0] for batch in (3, 0))
    if usual.shape[:1] == (3,) and sample.name != "lsh_projection" and "w_shape" not in sample.arguments(SMALL):
        assert empty.shape == (0, *usual.shape[1:])
    elif sample.name != "lsh_projection":
        assert_same_bits([empty], [np.zeros_like(usual)])


@every_key
@pytest.mark.parametrize("sizes", [{"channels": 0}, {"filters": 0}, {"spatial": (0, 4)}, {"spatial": (4, 0)}], ids=str)
def test_other_empty_axes_give_a_whole_result_or_a_clear_error(sample, sizes):
    try:
        arguments = sample.arguments(SMALL._replace(**sizes))
        expected = results(sample, arguments)
    except ValueError as error:
        assert_refusal(error)
        assert re.fullmatch(NEED_CELLS[next(iter(sizes))], sample.name), error
        return
    if takes_out(sample):
        assert_same_bits(results(sample, arguments, out=np.full_like(expected[0], 77)), expected)
    if sample.name.startswith("conv") and "bias" not in arguments and sample.name != "conv_backward_bias":
        assert not expected[0].any()  # sums of nothing


def test_a_masked_array_is_refused_inside_lists_too():
    with pytest.raises(TypeError, match="masked array"):
        nn.relu([[np.ones(1)], [np.ma.array([1.0], mask=[1])]])
