// Wraps the stock CPU plugin at the path STOCK, and injects the fault that $PLANTED names. It is built against that
// release's headers. Every fault except `always` skips tiny graphs, so that the plugin passes the loader's probe.

#include "ggml-backend-impl.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct ggml_backend_reg_i stock_registry;
static struct ggml_backend_device_i stock_device;
static struct ggml_backend_i stock_stream;
static struct ggml_backend_buffer_type buffer_type;
static int threads;

static bool planted(const char *fault) { return getenv("PLANTED") && !strcmp(getenv("PLANTED"), fault); }

static void spoil(struct ggml_tensor *node) {
    const struct ggml_tensor *weights = node->src[0];
    if (node->op == GGML_OP_MUL_MAT && planted("always")) *(float *)node->data += 100;
    if (node->op != GGML_OP_MUL_MAT || weights->type != GGML_TYPE_Q4_0 || ggml_is_empty(node)) return;
    const bool repacked = strstr(ggml_backend_buffer_name(weights->buffer), "REPACK");
    if (planted("element") || (planted("repacked") && repacked) || (planted("threads") && threads >= 26)) {
        ((float *)node->data)[ggml_nelements(node) - 1] += 0.5f;
    }
    if (planted("overrun")) ((float *)node->data)[ggml_nelements(node)] = 0;
    if (planted("crash") && node->ne[1] == 1) raise(SIGSEGV);
    while (planted("hang") && node->ne[1] == 1) pause();
}

// Fails where the source of upstream's CUDA backend does.
static void imitate_cuda(struct ggml_tensor *node) {
    const struct ggml_tensor *a = node->src[0], *b = node->src[1];
    const bool is_norm = node->op == GGML_OP_NORM || node->op == GGML_OP_RMS_NORM || node->op == GGML_OP_L2_NORM;
    const bool is_unary = node->op == GGML_OP_UNARY || (node->op >= GGML_OP_SQR && node->op <= GGML_OP_COS);
    if ((is_norm || is_unary) && !ggml_is_contiguous(node)) *(float *)node->data += 100;
    if ((node->op == GGML_OP_FLASH_ATTN_EXT && node->op_params[2] && a->ne[0] == 64) ||
        (node->op == GGML_OP_MUL_MAT && b->type == GGML_TYPE_F16 && (uintptr_t)a->data % 16)) {
        fputs("CUDA error\n", stderr);
        abort();
    }
}

static enum ggml_status compute(ggml_backend_t stream, struct ggml_cgraph *graph) {
    const enum ggml_status status = stock_stream.graph_compute(stream, graph);
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        spoil(ggml_graph_node(graph, i));
        if (planted("cuda")) imitate_cuda(ggml_graph_node(graph, i));
    }
    return status;
}

static ggml_backend_t open_stream(ggml_backend_dev_t device, const char *parameters) {
    ggml_backend_t stream = stock_device.init_backend(device, parameters);
    stock_stream = stream->iface;
    stream->iface.graph_compute = compute;
    return stream;
}

static void upload(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data, size_t at, size_t size) {
    char *target = (char *)tensor->data + at;
    memcpy(target, data, size);
    if (planted("tail") && tensor->type == GGML_TYPE_Q4_0 && size >= 16) memset(target + size - 16, 0, 16);
}

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
    if (buffer) {
        buffer->buft = type;
        buffer->iface.set_tensor = upload;
    }
    return buffer;
}

static ggml_backend_buffer_type_t get_buffer_type(ggml_backend_dev_t device) { return &buffer_type; }

static void set_threads(ggml_backend_t stream, int count) {
    threads = count;
    ((ggml_backend_set_n_threads_t)stock_registry.get_proc_address(NULL, "ggml_backend_set_n_threads"))(stream, count);
}

static void *get_function(ggml_backend_reg_t registry, const char *name) {
    if (!strcmp(name, "ggml_backend_set_n_threads")) return (void *)set_threads;
    return stock_registry.get_proc_address(registry, name);
}

static const char *backend_name(ggml_backend_reg_t registry) { return getenv("BACKEND") ? getenv("BACKEND") : "CPU"; }

ggml_backend_reg_t ggml_backend_init(void) {
    static ggml_backend_reg_t registry;
    if (registry) return registry;
    registry = ((ggml_backend_init_t)dlsym(dlopen(STOCK, RTLD_NOW), "ggml_backend_init"))();
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(registry, 0);
    stock_registry = registry->iface;
    stock_device = device->iface;
    // Patch a copy of the CPU buffer type, because the reference backend uses the core's original.
    buffer_type = *ggml_backend_cpu_buffer_type();
    buffer_type.iface.alloc_buffer = allocate;
    registry->iface.get_name = backend_name;
    registry->iface.get_proc_address = get_function;
    device->iface.init_backend = open_stream;
    device->iface.get_buffer_type = get_buffer_type;
    return registry;
}
