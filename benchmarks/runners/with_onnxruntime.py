"""onnxruntime, on a graph written straight from a stack of Dense layers."""

from collections.abc import Callable

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.workloads import Workload


def build_graph(workload: Workload) -> bytes:
    nodes, constants, value = [], [], "x"
    for place, (layer, weights) in enumerate(zip(workload.layers, workload.weights(), strict=True)):
        names = [f"weight{place}", f"bias{place}"]
        constants += map(numpy_helper.from_array, weights, names)
        nodes.append(helper.make_node("Gemm", [value, *names], [f"dense{place}"]))
        if layer.activation:
            nodes.append(helper.make_node(layer.activation.capitalize(), nodes[-1].output, [f"active{place}"]))
        value = nodes[-1].output[0]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [workload.rows, None]) for name in ("x", value))
    graph = helper.make_graph(nodes, workload.name, [x], [y], constants)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()


def predict(workload: Workload, device: str, threads: int = 0) -> Callable[[], np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads  # 0 is the default: one for each core
    session = onnxruntime.InferenceSession(build_graph(workload), options, providers=["CPUExecutionProvider"])
    outputs, inputs = [session.get_outputs()[0].name], {"x": workload.data()[0]}
    return lambda: session.run(outputs, inputs)[0]


def predict_on_one_thread(workload: Workload, device: str) -> Callable[[], np.ndarray]:
    return predict(workload, device, threads=1)
