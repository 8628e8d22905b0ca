// Tests the C API, including invalid calls.
//
//   api FOLDER EXAMPLE      FOLDER holds a stock CPU plugin, a fake GPU and a plugin that crashes

#define _POSIX_C_SOURCE 200809L
#include <ggml-host.h>

#include <ggml-backend.h>

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MESSAGE ggml_host_error_message(error)
#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s: %s\n", __LINE__, #condition, MESSAGE), exit(1)
#define FAILS(call, kind, words) \
    CHECK(!(call) && ggml_host_error_get_kind(error) == GGML_HOST_ERROR_##kind && strstr(MESSAGE, words)); \
    ggml_host_error_free(error), error = NULL
#define LIST(...) ((const char *[]){__VA_ARGS__, NULL})
#define LOAD(...) (&(ggml_host_load_options){.struct_size = sizeof(ggml_host_load_options), __VA_ARGS__})
#define LADDER(...) (&(ggml_host_ladder_options){.struct_size = sizeof(ggml_host_ladder_options), __VA_ARGS__})

static ggml_host_error *error;
static const char *folder;
static char logged[1 << 16];

static void remember(enum ggml_log_level level, const char *text, void *data) {
    strncat(logged, text, sizeof logged - strlen(logged) - 1);
}

static bool same(const char *a, const char *b) { return a && !strcmp(a, b); }

static const ggml_host_plugin_info *verdict_on(const ggml_host_report *report, const char *family) {
    const ggml_host_plugin_info *plugin;
    for (size_t i = 0; (plugin = ggml_host_report_plugin(report, i)) && !same(plugin->family, family); i++) {}
    CHECK(plugin && plugin->struct_size == sizeof *plugin);
    return plugin;
}

static void sizes_may_differ(ggml_host *host) {
    struct { ggml_host_load_options known; size_t later; } newer = {{.struct_size = sizeof newer}, 1};
    FAILS(ggml_host_load(host, &newer.known, &error), INVALID, "does not have");
    FAILS(ggml_host_load(host, &(ggml_host_load_options){0}, &error), INVALID, "struct_size is 0");
    newer.later = 0, newer.known.no_default_places = true;
    CHECK(ggml_host_load(host, &newer.known, &error) && !error);
    // Fields past an older caller's struct_size must be ignored.
    ggml_host_load_options older = {offsetof(ggml_host_load_options, plugins), LIST("/nowhere"), .require = LIST("x")};
    CHECK(ggml_host_load(host, &older, &error) && ggml_host_device_count(host) == 0);
}

static void wrong_options_are_named(ggml_host *host) {
    FAILS(ggml_host_load(host, LOAD(.timeout_seconds = NAN), &error), INVALID, "timeout_seconds");
    FAILS(ggml_host_load(host, LOAD(.exclude = LIST("[")), &error), INVALID, "glob");
    FAILS(ggml_host_load(host, LOAD(.rpc = LIST("box")), &error), INVALID, "HOST:PORT");
    FAILS(ggml_host_load(host, LOAD(.core = "/nowhere/libggml-base.so"), &error), CORE, "already uses");
    FAILS(ggml_host_load(host, LOAD(.paths = LIST(folder), .probe_helper = "/nowhere"), &error), PROBE, "/nowhere");
    FAILS(ggml_host_init_backend(host, LADDER(.n_threads = -1), NULL, &error), INVALID, "n_threads");
    FAILS(ggml_host_init_backend(host, LADDER(.env_defaults = LIST("A=1")), NULL, &error), INVALID, "BACKEND:NAME");
    FAILS(ggml_host_init_backend(host, NULL, NULL, &error), NO_DEVICE, "no CPU backend");
}

static void verdicts_and_devices_are_listed(ggml_host *host) {
    setenv("GGML_HOST_EXCLUDE", "fake", 1);
    FAILS(ggml_host_load(host, LOAD(.paths = LIST(folder), .require = LIST("gpu")), &error), NO_DEVICE, "0: CPU");
    CHECK(ggml_host_load(host, LOAD(.paths = LIST(folder), .ignore_environment = true), &error));
    unsetenv("GGML_HOST_EXCLUDE");
    CHECK(strstr(logged, "libggml-crash.so: crashed"));

    ggml_host_report *report = ggml_host_report_new(host);
    const ggml_host_plugin_info *cpu = verdict_on(report, "cpu"), *crash = verdict_on(report, "crash");
    CHECK(same(cpu->verdict, "loaded") && same(cpu->variant, "haswell"));
    CHECK(cpu->score == 64 && cpu->probed && !cpu->reason);
    CHECK(same(crash->verdict, "crashed") && crash->is_fault && strstr(crash->reason, "SIGSEGV") && crash->advice);
    const ggml_host_device_info *best = ggml_host_report_device(report, 0);
    CHECK(same(best->label, "Fake0") && same(best->type, "gpu") && strstr(best->plugin, "libggml-fake.so"));
    CHECK(best->device == ggml_host_device_get(host, 0) && !ggml_host_report_device(report, 3));
    CHECK(same(ggml_host_report_core(report)->version, ggml_version()));
    CHECK(ggml_host_report_place(report, 1)->candidates == 3);
    CHECK(strstr(ggml_host_report_warning(report, 0), "/nowhere"));
    CHECK(strstr(ggml_host_report_json(report), "\"verdict\": \"crashed\""));
    ggml_host_report_free(report);

    ggml_backend_dev_t gpus[2] = {0};
    CHECK(ggml_host_device_count(host) == 3 && !ggml_host_device_get(host, 3));
    CHECK(ggml_host_select_all(host, " GPU", gpus, 1, &error) == 2 && !gpus[1]);
    CHECK(gpus[0] == ggml_host_select(host, NULL, &error) && same(ggml_backend_dev_name(gpus[0]), "Fake0"));
    FAILS(ggml_host_select(host, "1x", &error), NO_DEVICE, "2: CPU");
    CHECK(!ggml_host_select(host, "unheard-of", NULL) && strstr(logged, "unheard-of"));
}

static int scores_zero(void) { return 0; }

static ggml_backend_dev_t a_linked_backend_registers(ggml_host *host, const char *example) {
    ggml_backend_reg_t (*init)(void);
    *(void **)&init = dlsym(dlopen(example, RTLD_NOW), "ggml_backend_init");
    FAILS(ggml_host_register_plugin(host, init, scores_zero, &error), BACKEND, "score is 0");
    FAILS(ggml_host_register(host, NULL, &error), INVALID, "NULL");
    ggml_backend_reg_t reg = ggml_host_register_plugin(host, init, NULL, &error);
    CHECK(reg && ggml_host_device_count(host) == 4);
    CHECK(ggml_host_unload(host, reg) && !ggml_host_unload(host, reg) && ggml_host_device_count(host) == 3);
    CHECK(ggml_host_register(host, reg, &error));
    return ggml_host_select(host, "accel", &error);
}

static void helpers_and_the_fallback_work(ggml_backend_dev_t accelerator, ggml_backend_dev_t cpu) {
    CHECK(ggml_host_best_weight_type(cpu, &error) == GGML_TYPE_BF16);
    CHECK(ggml_host_best_weight_type(accelerator, &error) == GGML_TYPE_F32);
    CHECK(ggml_host_flash_attention_type(cpu, 64, &error) == GGML_TYPE_F16);
    CHECK(ggml_host_flash_attention_type(accelerator, 64, &error) == GGML_HOST_TYPE_NONE && !error);
    FAILS(ggml_host_best_weight_type(NULL, &error) != GGML_HOST_TYPE_NONE, INVALID, "NULL");
    FAILS(ggml_host_init_fallback(cpu, accelerator, NULL, 1, &error), INVALID, "is not a CPU");

    ggml_backend_t backend = ggml_host_init_fallback(accelerator, cpu, LIST("mul", "typo"), 1, &error);
    struct ggml_context *eager = ggml_init((struct ggml_init_params){.mem_size = 1024});
    FAILS(ggml_host_alloc_weights(eager, backend, &error), INVALID, "no_alloc");
    ggml_free(eager);
    struct ggml_context *context = ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true});
    struct ggml_tensor *x = ggml_set_name(ggml_new_tensor_1d(context, GGML_TYPE_F32, 1), "x");
    struct ggml_tensor *y = ggml_mul(context, ggml_set_name(ggml_add(context, x, x), "x"), x);
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, y);
    CHECK(ggml_host_make_names_unique(graph, &error) == 1 && same(y->src[0]->name, "x#1"));
    ggml_backend_buffer_t memory = ggml_host_alloc_weights(context, backend, &error);
    CHECK(memory && ggml_backend_buffer_get_usage(memory) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    FAILS(ggml_host_alloc_weights(context, backend, &error), INVALID, "no tensor");

    float value = 3;
    ggml_backend_tensor_set(x, &value, 0, sizeof value);
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    ggml_backend_tensor_get(y, &value, 0, sizeof value);
    ggml_host_fallback_report *split = ggml_host_fallback_report_new(backend);
    CHECK(value == 18 && split->accelerator_nodes == 1 && split->cpu_nodes == 1 && split->bytes_to_cpu == 8);
    CHECK(same(split->fell_back[0]->op, "MUL") && strstr(split->fell_back[0]->reason, "deny") && !split->fell_back[1]);
    CHECK(same(split->unmatched_denials[0], "TYPO") && !split->unmatched_denials[1]);
    ggml_host_fallback_report_free(split);
    ggml_backend_buffer_free(memory);
    ggml_free(context);
    ggml_backend_free(backend);
}

static void one_call_fills_the_registry(void) {
    CHECK(ggml_backend_dev_count() == 0);
    setenv("GGML_HOST_PATH", folder, 1);
    ggml_host_ladder_options options = {.struct_size = sizeof options, .n_threads = 8, .variable = "MY_APP_DEVICE"};
    options.env_defaults = (const char *[]){"vulkan:GGML_VK_DISABLE_F16=1", "cpu:OMP_PLACES=cores", NULL};
    setenv("MY_APP_DEVICE", "cpu", 1);
    unsetenv("OMP_PLACES");
    char *summary;
    ggml_backend_t backend = ggml_host_init_backend(NULL, &options, &summary, &error);
    CHECK(backend && strstr(summary, "with 8 threads: MY_APP_DEVICE=cpu") && !ggml_host_fallback_report_new(backend));
    CHECK(same(getenv("OMP_PLACES"), "cores") && !getenv("GGML_VK_DISABLE_F16") && ggml_backend_dev_count() == 3);
    ggml_host_string_free(summary);
    ggml_backend_free(backend);

    ggml_host_ladder_options *demanding = LADDER(.device = "7", .required = true);
    FAILS(ggml_host_init_backend(NULL, demanding, &summary, &error), NO_DEVICE, "required");
    CHECK(!summary);
    backend = ggml_host_init_backend(NULL, NULL, NULL, NULL);
    CHECK(ggml_backend_get_device(backend) == ggml_backend_dev_by_name("Fake0") && strstr(logged, "using Fake0"));
    ggml_backend_free(backend);
}

int main(int argc, char **argv) {
    CHECK(argc == 3 && same(ggml_host_version(), VERSION));
    folder = argv[1];
    ggml_log_set(remember, NULL);
    ggml_host *host = ggml_host_new();
    sizes_may_differ(host);
    wrong_options_are_named(host);
    verdicts_and_devices_are_listed(host);
    ggml_backend_dev_t accelerator = a_linked_backend_registers(host, argv[2]);
    ggml_backend_dev_t cpu = ggml_host_select(host, "cpu", &error);
    ggml_host_free(host);
    helpers_and_the_fallback_work(accelerator, cpu);
    one_call_fills_the_registry();
    ggml_host_free(NULL), ggml_host_error_free(NULL), ggml_host_report_free(NULL), ggml_host_string_free(NULL);
    ggml_host_fallback_report_free(NULL);
    puts("all checks passed");
    return 0;
}
