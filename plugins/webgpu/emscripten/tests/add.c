// Computes one ADD three times on a statically linked backend, and prints each status and result.
// With USE_WEBGPU that is the WebGPU backend, and otherwise whichever SDK plugin is linked in.

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-webgpu.h"

#include <stdio.h>

static ggml_backend_t open_backend(void) {
#ifdef USE_WEBGPU
    return ggml_backend_webgpu_init();
#else
    ggml_backend_reg_t ggml_backend_init(void);
    return ggml_backend_dev_init(ggml_backend_reg_dev_get(ggml_backend_init(), 0), NULL);
#endif
}

int main(int count, char ** arguments) {
    ggml_backend_t backend = open_backend();
    if (!backend) {
        puts("no device");
        return 0;
    }
    printf("3 GiB: %s\n", ggml_backend_alloc_buffer(backend, 3u << 30) ? "allocated" : "refused");

    struct ggml_context * context = ggml_init((struct ggml_init_params){ .mem_size = 1 << 20, .no_alloc = true });
    struct ggml_tensor *  x       = ggml_new_tensor_1d(context, GGML_TYPE_F32, 2);
    struct ggml_tensor *  sum     = ggml_add(context, x, x);
    struct ggml_cgraph *  graph   = ggml_new_graph(context);
    ggml_build_forward_expand(graph, sum);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);
    printf("base: %p\n", ggml_backend_buffer_get_base(buffer));

    for (int round = 1; round <= 3; round++) {
        float values[2] = { round, 10 * round };
        ggml_backend_tensor_set(x, values, 0, sizeof values);
        enum ggml_status status = ggml_backend_graph_compute(backend, graph);
        if (status == GGML_STATUS_SUCCESS) {
            ggml_backend_tensor_get(sum, values, 0, sizeof values);
            printf("round %d: %g %g\n", round, values[0], values[1]);
        } else {
            printf("round %d: status %d\n", round, status);
        }
    }
    ggml_backend_buffer_free(buffer);
    ggml_backend_free(backend);
    ggml_free(context);
    return 0;
}
