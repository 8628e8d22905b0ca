// Computes relu(weights * input) on the best backend. Any arguments are plugin files to load as well.

#include <ggml-cpp.h>
#include <ggml-host.hpp>

#include <array>
#include <iostream>

static ggml_context_ptr new_context() {
    return ggml_context_ptr(ggml_init({8 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}));
}

static std::array<float, 3> compute(ggml_backend_t backend) {
    auto model = new_context(), step = new_context();
    ggml_tensor *weights = ggml_new_tensor_2d(model.get(), GGML_TYPE_F32, 2, 3);
    auto memory = ggml::host::alloc_weights(model.get(), backend);
    ggml_backend_tensor_set(weights, std::array{1.f, 2.f, 3.f, 4.f, -5.f, -6.f}.data(), 0, ggml_nbytes(weights));

    ggml_tensor *input = ggml_new_tensor_1d(step.get(), GGML_TYPE_F32, 2);
    ggml_tensor *output = ggml_relu(step.get(), ggml_mul_mat(step.get(), weights, input));
    ggml_cgraph *graph = ggml_new_graph(step.get());
    ggml_build_forward_expand(graph, output);

    ggml_gallocr_ptr allocator(ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend)));
    if (!ggml_gallocr_alloc_graph(allocator.get(), graph)) throw std::runtime_error("the graph does not fit");
    ggml_backend_tensor_set(input, std::array{10.f, 1.f}.data(), 0, ggml_nbytes(input));
    if (ggml_backend_graph_compute(backend, graph) != GGML_STATUS_SUCCESS) throw std::runtime_error("the graph failed");
    std::array<float, 3> result;
    ggml_backend_tensor_get(output, result.data(), 0, sizeof result);
    return result;
}

int main(int, char **argv) try {
    ggml::host::registry host;
    ggml::host::load_options load;
    load.plugins = argv + 1;
    host.load(load);

    auto report = host.report();
    for (auto plugin : report.plugins()) {
        std::cout << plugin->path << ": " << (plugin->is_fault ? plugin->reason : plugin->verdict) << '\n';
    }

    ggml::host::ladder_options options;
    options.n_threads = 2;
    options.fallback = true;
    auto [backend, summary] = host.init_backend(options);
    std::cout << summary << '\n';

    auto result = compute(backend.get());
    std::cout << "result: " << result[0] << ' ' << result[1] << ' ' << result[2] << '\n';
    if (auto split = ggml::host::fallback_report(backend.get())) std::cout << split->text << '\n';
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
