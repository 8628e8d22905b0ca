// Computes relu(weights * input) on the best backend. Any arguments are plugin files to load as well.

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-host.h>

#include <stdio.h>

static int fail(ggml_host_error *error) {
    fprintf(stderr, "%s\n", ggml_host_error_message(error));
    ggml_host_error_free(error);
    return 1;
}

static struct ggml_context *new_context(void) {
    size_t size = 8 * ggml_tensor_overhead() + ggml_graph_overhead();
    return ggml_init((struct ggml_init_params){.mem_size = size, .no_alloc = true});
}

static int compute(ggml_backend_t backend) {
    struct ggml_context *model = new_context();
    struct ggml_tensor *weights = ggml_new_tensor_2d(model, GGML_TYPE_F32, 2, 3);
    ggml_host_error *error;
    ggml_backend_buffer_t memory = ggml_host_alloc_weights(model, backend, &error);
    if (!memory) {
        ggml_free(model);
        return fail(error);
    }
    ggml_backend_tensor_set(weights, (float[]){1, 2, 3, 4, -5, -6}, 0, ggml_nbytes(weights));

    struct ggml_context *step = new_context();
    struct ggml_tensor *input = ggml_new_tensor_1d(step, GGML_TYPE_F32, 2);
    struct ggml_tensor *output = ggml_relu(step, ggml_mul_mat(step, weights, input));
    struct ggml_cgraph *graph = ggml_new_graph(step);
    ggml_build_forward_expand(graph, output);

    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend));
    bool is_fine = ggml_gallocr_alloc_graph(allocator, graph);
    if (is_fine) {
        ggml_backend_tensor_set(input, (float[]){10, 1}, 0, ggml_nbytes(input));
        is_fine = ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS;
    }
    if (is_fine) {
        float result[3];
        ggml_backend_tensor_get(output, result, 0, sizeof result);
        printf("result: %g %g %g\n", result[0], result[1], result[2]);
    }
    ggml_gallocr_free(allocator);
    ggml_free(step);
    ggml_backend_buffer_free(memory);
    ggml_free(model);
    return !is_fine;
}

int main(int argc, char **argv) {
    (void)argc;
    ggml_host *host = ggml_host_new();
    ggml_host_error *error;
    ggml_host_load_options load = {.struct_size = sizeof load, .plugins = (const char *const *)argv + 1};
    if (!ggml_host_load(host, &load, &error)) {
        ggml_host_free(host);
        return fail(error);
    }

    ggml_host_report *report = ggml_host_report_new(host);
    const ggml_host_plugin_info *plugin;
    for (size_t i = 0; (plugin = ggml_host_report_plugin(report, i)); i++) {
        printf("%s: %s\n", plugin->path, plugin->is_fault ? plugin->reason : plugin->verdict);
    }
    ggml_host_report_free(report);

    char *summary;
    ggml_host_ladder_options options = {.struct_size = sizeof options, .n_threads = 2, .fallback = true};
    ggml_backend_t backend = ggml_host_init_backend(host, &options, &summary, &error);
    ggml_host_free(host);
    if (!backend) return fail(error);
    puts(summary);
    ggml_host_string_free(summary);

    int status = compute(backend);
    ggml_host_fallback_report *split = ggml_host_fallback_report_new(backend);
    if (split) puts(split->text);
    ggml_host_fallback_report_free(split);
    ggml_backend_free(backend);
    return status;
}
