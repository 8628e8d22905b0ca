"""Apply ELU to a Q8_0 matmul on the best CPU plugin beside a ggml library, which ctypes opens RTLD_LOCAL."""

import ctypes
import os
import struct
import sys
from typing import Any

F32, Q8_0, CPU = 0, 8, 0
ggml = ctypes.CDLL(sys.argv[1])


class InitParams(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("memory", ctypes.c_void_p), ("no_alloc", ctypes.c_bool))


def call(name: str, *arguments: Any) -> ctypes.c_void_p:
    function = getattr(ggml, f"ggml_{name}")
    function.restype = ctypes.c_void_p
    words = (ctypes.c_int64(argument) if isinstance(argument, int) else argument for argument in arguments)
    return ctypes.c_void_p(function(*words))


call("backend_load_all_from_path", os.fsencode(os.path.dirname(sys.argv[1])))
stream = call("backend_init_by_type", CPU, None)
context = call("init", InitParams(1 << 20, None, True))
weights, values = call("new_tensor_2d", context, Q8_0, 32, 3), call("new_tensor_1d", context, F32, 32)
result = call("elu", context, call("mul_mat", context, weights, values))
graph = call("new_graph", context)
call("build_forward_expand", graph, result)
call("backend_alloc_ctx_tensors", context, stream)

call("backend_tensor_set", weights, b"".join(struct.pack("e32b", row, *[32] * 32) for row in (1, -2, 3)), 0, 3 * 34)
call("backend_tensor_set", values, struct.pack("32f", 127, *[0] * 31), 0, 4 * 32)
assert ggml.ggml_backend_graph_compute(stream, graph) == 0
results = (ctypes.c_float * 3)()
call("backend_tensor_get", result, results, 0, ctypes.sizeof(results))
print([round(value) for value in results])
call("backend_free", stream)
