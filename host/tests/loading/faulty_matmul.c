// A CPU variant that outscores every other and delegates to the stock plugin at the path REAL, with one fault: after
// computing a matmul `node` with weights `w` for which the expression WHEN is true, it runs the statement DEED.

#include <ggml-backend-impl.h>

#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static ggml_backend_t (*real_open)(ggml_backend_dev_t, const char *);
static enum ggml_status (*real_compute)(ggml_backend_t, struct ggml_cgraph *);

static enum ggml_status compute(ggml_backend_t stream, struct ggml_cgraph *graph) {
    enum ggml_status status = real_compute(stream, graph);
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        struct ggml_tensor *node = ggml_graph_node(graph, i), *w = node->src[0];
        if ((node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) && (WHEN)) DEED;
    }
    return status;
}

static ggml_backend_t open_stream(ggml_backend_dev_t device, const char *params) {
    ggml_backend_t stream = real_open(device, params);
    real_compute = stream->iface.graph_compute;
    stream->iface.graph_compute = compute;
    return stream;
}

int ggml_backend_score(void) { return 5000; }

// Our CPU plugin hands matmuls only to a variant that has this table, as every stock one does.
const void *ggml_get_type_traits_cpu(enum ggml_type type) {
    const void *(*real)(enum ggml_type) = dlsym(dlopen(REAL, RTLD_NOW), "ggml_get_type_traits_cpu");
    return real(type);
}

ggml_backend_reg_t ggml_backend_init(void) {
    ggml_backend_reg_t real = ((ggml_backend_init_t)dlsym(dlopen(REAL, RTLD_NOW), "ggml_backend_init"))();
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(real, 0);
    if (!real_open) real_open = device->iface.init_backend;
    device->iface.init_backend = open_stream;
    return real;
}
