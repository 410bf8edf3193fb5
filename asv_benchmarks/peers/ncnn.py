"""ncnn in float32, with its input already packed and its result left packed. It takes a batch one sample at a time."""

import tempfile
from collections import Counter
from pathlib import Path

import ncnn
import numpy as np
from onnx import ModelProto, helper, numpy_helper

from ..benchmarks.measure import Case
from ..benchmarks.onnx_models import model_of
from ..benchmarks.workloads import Workload

VERSION = ncnn.__version__
_SAME_MEANING = {"Relu": "ReLU", "Sigmoid": "Sigmoid", "Tanh": "TanH", "Gelu": "GELU", "Flatten": "Flatten"}
_FLOAT32_TAG = np.zeros(1, np.float32)  # precedes a filter in the weights file
# With a net's own pools, ncnn would copy every result out of them.
_POOLS = ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator()

Layer = tuple[str, dict[int, float], list[np.ndarray]]


def _layer(operator: str, given: dict, constants: list[np.ndarray], ndim: int) -> Layer | None:
    """ncnn's layer type, numbered parameters and weights for an ONNX node whose input has `ndim` axes."""
    match operator, constants:
        case _ if operator in _SAME_MEANING:
            return _SAME_MEANING[operator], {}, []
        case "Conv", [w, *bias]:
            kind = "Convolution" + "DepthWise" * (given["group"] > 1) + {3: "1D", 4: "", 5: "3D"}[w.ndim]
            window = {1: w.shape[-1], 2: given["dilations"][0], 3: given["strides"][0], 4: given["pads"][0]}
            return kind, window | {0: len(w), 5: len(bias), 6: w.size, 7: given["group"]}, [_FLOAT32_TAG, w, *bias]
        case "Gemm", [w, bias]:
            return "InnerProduct", {0: len(w), 1: 1, 2: w.size}, [_FLOAT32_TAG, w, bias]
        case (("MaxPool" | "AveragePool"), _):
            window = {1: given["kernel_shape"][0], 2: given["strides"][0], 3: given["pads"][0]}
            return "Pooling", window | {0: int(operator == "AveragePool"), 5: 1}, []
        case "GlobalAveragePool", _:
            return "Pooling", {0: 1, 4: 1}, []
        case (("Add" | "Mul"), _):
            return "BinaryOp", {0: 0 if operator == "Add" else 2}, []
        case "Softmax", _:
            return "Softmax", {0: 0 if ndim == 4 else 1, 1: 1}, []
        case "LRN", _:
            return "LRN", {1: given["size"], 2: given["alpha"]}, []
        case "BatchNormalization", [scale, bias, mean, var]:
            return "BatchNorm", {0: len(scale), 1: 1e-5}, [scale, mean, var, bias]
        case (("LayerNormalization" | "RMSNormalization" | "InstanceNormalization"), [scale, *bias]):
            return operator.removesuffix("alization"), {0: len(scale), 1: given["epsilon"], 2: 1}, [scale, *bias]
        case "Pad", [widths]:
            return "Padding", {0: widths[2], 1: widths[6], 2: widths[3], 3: widths[7]}, []
        case "Concat", _:
            return "Concat", {0: given["axis"] - 1}, []
        case "Transpose", _:
            return "Permute", {0: {(0, 2, 3, 1): 3, (0, 3, 1, 2): 4}[tuple(given["perm"])]}, []
        case "ReduceMean", [[axis]] if axis:
            return "Reduction", {0: 3, 1: 0, -23303: f"1,{axis - 1}", 5: 1}, []
        case "Resize", [scales]:
            return "Interp", {0: 2 if given["mode"] == b"linear" else 3, 1: scales[2], 2: scales[3]}, []
    return None


def _translate(model: ModelProto, ndim: int) -> tuple[str, bytes] | None:
    """The text of the .param file and the bytes of the .bin file, with the fusions that ncnn's optimiser makes."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    layers = [["Input", [], value.name, {}] for value in model.graph.input]
    weights = []
    for node in model.graph.node:
        given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if not (layer := _layer(node.op_type, given, [constants[n] for n in node.input if n in constants], ndim)):
            return None
        kind, parameters, arrays = layer
        sources = [name for name in node.input if name and name not in constants]
        last_kind, last_sources, _, last_parameters = layers[-1]
        if (last_kind, kind) == ("Convolution", "ReLU"):
            layers[-1] = [last_kind, last_sources, node.output[0], last_parameters | {9: 1}]
        elif (last_kind, node.op_type) == ("Sigmoid", "Mul"):
            layers[-1] = ["Swish", last_sources, node.output[0], {}]
        else:
            layers.append([kind, sources, node.output[0], parameters])
        weights += arrays

    # A blob has one reader, so a result that is read twice goes through a Split.
    readers, taken = Counter(name for _, sources, _, _ in layers for name in sources), Counter()
    lines, blobs = [], len(layers)
    for kind, sources, result, parameters in layers:
        taken.update(sources)
        names = [f"{name}_{taken[name]}" if readers[name] > 1 else name for name in sources]
        settings = (
            f"{key}={value:e}" if isinstance(value, float) else f"{key}={value}" for key, value in parameters.items()
        )
        lines.append(" ".join([kind, result, f"{len(names)} 1", *names, result, *settings]))
        if (count := readers[result]) > 1:
            lines.append(
                f"Split {result}_split 1 {count} {result} " + " ".join(f"{result}_{i + 1}" for i in range(count))
            )
            blobs += count
    return "\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""]), b"".join(array.tobytes() for array in weights)


def _load(text: str, weights: bytes, threads: int) -> ncnn.Net:
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.blob_allocator, net.opt.workspace_allocator = _POOLS
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage", "vulkan_compute"):
        setattr(net.opt, f"use_{option}", False)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.bin")
        path.write_bytes(weights)
        if net.load_param_mem(text) or net.load_model(str(path)):
            raise RuntimeError("ncnn refused the model")
    return net


def _repacked(mat: ncnn.Mat, lanes: int) -> ncnn.Mat:
    result = ncnn.Mat()
    ncnn.convert_packing(mat, result, lanes, ncnn.Option())
    return result


def cases(workload: Workload, threads: int) -> dict[str, Case]:
    if not (built := model_of(workload.problem)):
        return {}
    model, inputs = built
    ndim = len(workload.problem.shapes[0])
    if not (files := _translate(model, ndim)):
        return {}
    net, output = _load(*files, threads), model.graph.output[0]
    batch = len(inputs["x0"]) if ndim > 2 else 1  # a matrix goes in whole
    samples = [
        {name: ncnn.Mat(x[index] if ndim > 2 else x).clone() for name, x in inputs.items()} for index in range(batch)
    ]

    def run() -> list[ncnn.Mat]:
        results = [ncnn.Mat() for _ in samples]
        for sample, result in zip(samples, results):
            extractor = net.create_extractor()
            for name, mat in sample.items():
                extractor.input(name, mat)
            if extractor.extract(output.name, result, 1):  # 1: leave it packed
                raise RuntimeError("ncnn failed to run the model")
        return results

    def read(results: list[ncnn.Mat]) -> np.ndarray:
        shape = [axis.dim_value for axis in output.type.tensor_type.shape.dim]
        return np.reshape([np.array(_repacked(result, 1)) for result in results], shape)

    # Pack the input as an earlier layer would have left it.
    lanes = 16 if np._core._multiarray_umath.__cpu_features__.get("AVX512F") else 8 if ncnn.cpu_support_x86_avx() else 4
    samples[:] = [{name: _repacked(mat, lanes) for name, mat in sample.items()} for sample in samples]
    return {"": Case(run, read)}
