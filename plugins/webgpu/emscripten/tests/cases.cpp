// Lists and runs single cases of upstream's test-backend-ops, whose own options cannot list the multi-node cases or tell
// how large a case is. The cases, their tolerances and the comparison with the CPU backend are upstream's, unchanged.
//
//   list             prints a line of JSON for each case
//   run INDEX...     prints upstream's result line for each of these cases, until one does not pass

#define main upstream_main
#include "test-backend-ops.cpp"
#undef main

#include "ggml-cpu.h"

static void describe(size_t index, test_case & test, ggml_backend_t device, ggml_backend_t cpu) {
    const ggml_init_params params = { 4096 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true };
    const ggml_context_ptr context(ggml_init(params));
    test.mode = MODE_SUPPORT;
    test.gf   = ggml_new_graph(context.get());
    ggml_tensor * result = test.build_graph(context.get(), test.use_weight_context() ? context.get() : nullptr);

    bool   supported = true;
    double elements  = 0;
    for (auto * tensor = ggml_get_first_tensor(context.get()); tensor; tensor = ggml_get_next_tensor(context.get(), tensor)) {
        supported &= ggml_backend_supports_op(device, tensor) && ggml_backend_supports_op(cpu, tensor);
        elements += tensor->view_src ? 0 : ggml_nelements(tensor);
    }
    std::string types = ggml_type_name(result->type);
    for (const ggml_tensor * source : { result->src[0], result->src[1] }) {
        types += source ? std::string(" ") + ggml_type_name(source->type) : "";
    }
    printf(R"({"index":%zu,"operation":"%s","types":"%s","supported":%s,"elements":%.0f,"flop":%.0f})" "\n", index,
           test.op_desc(result).c_str(), types.c_str(), supported ? "true" : "false", elements,
           double(test.op_flops(result)));
}

static void use_reference_kernels(ggml_backend_t cpu) {
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu));
    void * set = ggml_backend_reg_get_proc_address(registry, "ggml_backend_cpu_set_use_ref");
    reinterpret_cast<void (*)(ggml_backend_t, bool)>(set)(cpu, true);
    ggml_backend_cpu_set_n_threads(cpu, 1);
}

int main(int count, char ** arguments) {
    const ggml_backend_ptr device(ggml_backend_init_by_name("WebGPU0", nullptr));
    const ggml_backend_ptr cpu(ggml_backend_init_by_name("CPU", nullptr));
    if (!device || count < 2) {
        puts(device ? "usage: list | run INDEX..." : "there is no device WebGPU0");
        return 2;
    }
    use_reference_kernels(cpu.get());
    const auto cases = make_test_cases_eval();
    if (arguments[1] == std::string("list")) {
        for (size_t index = 0; index < cases.size(); index++) {
            describe(index, *cases[index], device.get(), cpu.get());
        }
        return 0;
    }
    const auto printer = create_printer(CONSOLE);
    for (int argument = 2; argument < count; argument++) {
        test_case & test = *cases.at(std::stoul(arguments[argument]));
        // A failure may have left the device unusable.
        if (test.eval(device.get(), cpu.get(), nullptr, printer.get()) != test_status_t::OK) {
            break;
        }
    }
    return 0;
}
