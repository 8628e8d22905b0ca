// A real plugin, the one at the path REAL, with the score SCORE and a pause of PAUSE microseconds after each graph.
// The pause decides which of two plugins is faster, whatever the machine. It is built against one release's headers.
//
// With WRONG it spoils attention with sinks, which the loader's probe does not try. With CRASH or HANG it does that on
// a long prompt. With GPU its device is a GPU named Pretend0.

#include "ggml-backend-impl.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

static struct ggml_backend_device_i real_device;
static struct ggml_backend_i real_stream;

static enum ggml_status compute(ggml_backend_t stream, struct ggml_cgraph *graph) {
    const enum ggml_status status = real_stream.graph_compute(stream, graph);
    bool is_layer = false;
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        struct ggml_tensor *node = ggml_graph_node(graph, i);
        is_layer |= node->op == GGML_OP_SET_ROWS && ggml_graph_n_nodes(graph) > 20;
#if defined(WRONG)
        if (node->op == GGML_OP_FLASH_ATTN_EXT && node->src[4]) *(float *)node->data += 1;
#elif defined(CRASH)
        if (node->op == GGML_OP_MUL_MAT && node->ne[1] == 512) raise(SIGSEGV);
#elif defined(HANG)
        while (node->op == GGML_OP_MUL_MAT && node->ne[1] == 512) pause();
#endif
    }
    if (is_layer) usleep(PAUSE);
    return status;
}

static ggml_backend_t open_stream(ggml_backend_dev_t device, const char *parameters) {
    ggml_backend_t stream = real_device.init_backend(device, parameters);
    real_stream = stream->iface;
    stream->iface.graph_compute = compute;
    return stream;
}

static const char *gpu_name(ggml_backend_dev_t device) { return "Pretend0"; }

static enum ggml_backend_dev_type gpu_type(ggml_backend_dev_t device) { return GGML_BACKEND_DEVICE_TYPE_GPU; }

int ggml_backend_score(void) { return SCORE; }

ggml_backend_reg_t ggml_backend_init(void) {
    static ggml_backend_reg_t registry;
    if (registry) return registry;
    registry = ((ggml_backend_init_t)dlsym(dlopen(REAL, RTLD_NOW), "ggml_backend_init"))();
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(registry, 0);
    real_device = device->iface;
    device->iface.init_backend = open_stream;
#ifdef GPU
    device->iface.get_name = gpu_name;
    device->iface.get_type = gpu_type;
#endif
    return registry;
}
