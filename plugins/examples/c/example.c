// A complete small accelerator in C11. ggml can reach its "device memory" only through the buffer's slots.
// It computes ADD, MUL and MUL_MAT in F32, and the scheduler sends every other operation to another backend.
//
//   cc -std=c11 -O2 -shared -fPIC -I include plugins/examples/c/example.c -o libggml-example-c.so -ldl -pthread

#include <ggml-plugin.h>

#include <pthread.h>
#include <stdio.h>

#define DEVICE_NAME "ExampleC0"
#define DESCRIPTION "An example accelerator in C"
#define ALIGNMENT 64

static ggml_plugin_core core;
static ggml_backend_reg registry;
static ggml_backend_device device;
static ggml_backend_buffer_type *buffer_type;

// Kernels. Each computes the one element of the result whose indices are `at`.

typedef float (*kernel)(const ggml_tensor *a, const ggml_tensor *b, const int64_t at[4]);

static float *row(const ggml_tensor *tensor, int64_t i1, int64_t i2, int64_t i3) {
    return (float *)((char *)tensor->data + i1 * tensor->nb[1] + i2 * tensor->nb[2] + i3 * tensor->nb[3]);
}

// Reads an element with broadcasting: a tensor repeats along every dimension in which it is shorter than the result.
static float element(const ggml_tensor *t, const int64_t at[4]) {
    return row(t, at[1] % t->ne[1], at[2] % t->ne[2], at[3] % t->ne[3])[at[0] % t->ne[0]];
}

static float add(const ggml_tensor *a, const ggml_tensor *b, const int64_t at[4]) {
    return element(a, at) + element(b, at);
}

static float mul(const ggml_tensor *a, const ggml_tensor *b, const int64_t at[4]) {
    return element(a, at) * element(b, at);
}

static float mul_mat(const ggml_tensor *weights, const ggml_tensor *input, const int64_t at[4]) {
    // The weights are broadcast along dimensions 2 and 3: consecutive matrices of activations share one matrix of
    // weights.
    int64_t plane = at[2] / (input->ne[2] / weights->ne[2]), volume = at[3] / (input->ne[3] / weights->ne[3]);
    const float *left = row(weights, at[0], plane, volume), *right = row(input, at[1], at[2], at[3]);
    float sum = 0;
    for (int64_t i = 0; i < input->ne[0]; i++) sum += left[i] * right[i];
    return sum;
}

static bool is_plain(const ggml_tensor *tensor) {
    return tensor && tensor->type == GGML_PLUGIN_TYPE_F32 && tensor->nb[0] == sizeof(float);
}

// Returns NULL for an unsupported node. Both `supports_op` and `graph_compute` call this, so they cannot disagree.
static kernel kernel_for(const ggml_tensor *node) {
    if (!is_plain(node) || !is_plain(node->src[0]) || !is_plain(node->src[1])) return NULL;
    if (ggml_plugin_op_is(&core, node, "ADD") && ggml_plugin_op_has_only(node, 2, 0)) return add;
    if (ggml_plugin_op_is(&core, node, "MUL") && ggml_plugin_op_has_only(node, 2, 0)) return mul;
    // MUL_MAT's four parameters are minimum precisions and a hint, all of which F32 arithmetic satisfies.
    if (ggml_plugin_op_is(&core, node, "MUL_MAT") && ggml_plugin_op_has_only(node, 2, 4)) return mul_mat;
    return NULL;
}

// Streams.

static bool is_on_device(const ggml_tensor *tensor) {
    return ggml_plugin_buffer_type_of(&core, tensor) == buffer_type;
}

static ggml_status compute_node(const ggml_tensor *node) {
    kernel compute = kernel_for(node);
    if (!compute || !is_on_device(node) || !is_on_device(node->src[0]) || !is_on_device(node->src[1])) {
        core.ggml_log_internal(GGML_LOG_LEVEL_ERROR, DEVICE_NAME ": cannot compute this %s: %s\n",
                               core.ggml_op_name(node->op), compute ? "a tensor lies elsewhere" : "not supported");
        return GGML_STATUS_FAILED;
    }
    // Compute into a temporary array, because ggml may have placed the result over one of the sources.
    const int64_t *ne = node->ne, count = ne[0] * ne[1] * ne[2] * ne[3];
    float *result = malloc(count * sizeof(float));
    if (!result) return GGML_STATUS_ALLOC_FAILED;
    for (int64_t i = 0; i < count; i++) {
        const int64_t r = i / ne[0], at[4] = {i % ne[0], r % ne[1], r / ne[1] % ne[2], r / ne[1] / ne[2]};
        result[i] = compute(node->src[0], node->src[1], at);
    }
    for (int64_t r = 0; r < count / ne[0]; r++) {
        memcpy(row(node, r % ne[1], r / ne[1] % ne[2], r / ne[1] / ne[2]), result + r * ne[0], ne[0] * sizeof(float));
    }
    free(result);
    return GGML_STATUS_SUCCESS;
}

static ggml_status stream_compute(ggml_backend *stream, ggml_cgraph *graph) {
    ggml_status status = GGML_STATUS_SUCCESS;
    for (int i = 0; i < core.ggml_graph_n_nodes(graph) && status == GGML_STATUS_SUCCESS; i++) {
        const ggml_tensor *node = core.ggml_graph_node(graph, i);
        if (ggml_plugin_needs_work(&core, node)) status = compute_node(node);
    }
    return status;
}

static const char *stream_name(ggml_backend *stream) { return DEVICE_NAME; }
static void stream_free(ggml_backend *stream) { free(stream); }

// Buffers.

struct memory {
    size_t size;
    _Alignas(ALIGNMENT) char bytes[];
};

static struct memory *memory_of(ggml_backend_buffer *buffer) { return ggml_plugin_buffer_context(&core, buffer); }
static void buffer_free(ggml_backend_buffer *buffer) { free(memory_of(buffer)); }
static void *buffer_base(ggml_backend_buffer *buffer) { return memory_of(buffer)->bytes; }

static void buffer_fill(ggml_backend_buffer *buffer, ggml_tensor *tensor, uint8_t value, size_t offset, size_t size) {
    memset((char *)tensor->data + offset, value, size);
}

static void buffer_set(ggml_backend_buffer *buffer, ggml_tensor *tensor, const void *data, size_t offset, size_t size) {
    memcpy((char *)tensor->data + offset, data, size);
}

static void buffer_get(ggml_backend_buffer *buffer, const ggml_tensor *tensor, void *data, size_t offset, size_t size) {
    memcpy(data, (const char *)tensor->data + offset, size);
}

static void buffer_clear(ggml_backend_buffer *buffer, uint8_t value) {
    memset(memory_of(buffer)->bytes, value, memory_of(buffer)->size);
}

static ggml_backend_buffer *buffer_new(ggml_backend_buffer_type *type, size_t size) {
    if (size > PTRDIFF_MAX) return NULL;
    struct memory *memory = aligned_alloc(ALIGNMENT, sizeof *memory + (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
    if (!memory) return NULL;
    memory->size = size;
    const ggml_backend_buffer_i_d slots = {
        .free_buffer = buffer_free,
        .get_base = buffer_base,
        .memset_tensor = buffer_fill,
        .set_tensor = buffer_set,
        .get_tensor = buffer_get,
        .clear = buffer_clear,
    };
    return ggml_plugin_buffer_new(&core, type, slots, memory, size);
}

static const char *buffer_type_name(ggml_backend_buffer_type *type) { return DEVICE_NAME; }
static size_t buffer_type_alignment(ggml_backend_buffer_type *type) { return ALIGNMENT; }

// The device.

static const char *device_name(ggml_backend_device *dev) { return DEVICE_NAME; }
static const char *device_description(ggml_backend_device *dev) { return DESCRIPTION; }
static void device_memory(ggml_backend_device *dev, size_t *available, size_t *total) { *available = *total = 0; }
static int device_type(ggml_backend_device *dev) { return GGML_PLUGIN_DEVICE_ACCEL; }
static ggml_backend_buffer_type *device_buffer_type(ggml_backend_device *dev) { return buffer_type; }
static bool device_supports_buft(ggml_backend_device *dev, ggml_backend_buffer_type *type) {
    return type == buffer_type;
}

static void device_props(ggml_backend_device *dev, ggml_backend_dev_props *props) {
    *props = (ggml_backend_dev_props){
        .name = DEVICE_NAME, .description = DESCRIPTION, .type = device_type(dev), .caps.mmap_support = true};
}

static bool device_supports(ggml_backend_device *dev, const ggml_tensor *node) {
    return ggml_plugin_op_is_view(&core, node) || kernel_for(node);
}

static ggml_backend *device_open_stream(ggml_backend_device *dev, const char *params) {
    static const ggml_guid guid = "ggml-example-c";
    const ggml_backend_i_b slots = {.get_name = stream_name, .free = stream_free, .graph_compute = stream_compute};
    return ggml_plugin_stream_new(&core, (ggml_backend_b){.guid = &guid, .iface = slots, .device = dev});
}

// The registry entry and the two exports.

static const char *registry_name(ggml_backend_reg *reg) { return "ExampleC"; }
static size_t registry_device_count(ggml_backend_reg *reg) { return 1; }
static ggml_backend_device *registry_device(ggml_backend_reg *reg, size_t index) { return index ? NULL : &device; }

static void start(void) {
    const char *refusal = ggml_plugin_core_find(&core);
    if (refusal) {
        if (core.ggml_log_internal) core.ggml_log_internal(GGML_LOG_LEVEL_WARN, "ExampleC: scores 0: %s\n", refusal);
        else fprintf(stderr, "ExampleC: scores 0: %s\n", refusal);
        return;
    }
    static ggml_plugin_buffer_type room;
    const ggml_backend_buffer_type_i_c slots = {
        .get_name = buffer_type_name, .alloc_buffer = buffer_new, .get_alignment = buffer_type_alignment};
    buffer_type = ggml_plugin_buffer_type_init(&core, &room, (ggml_backend_buffer_type_c){slots, &device, NULL});
    device.reg = &registry;
    device.iface = (ggml_backend_device_i){
        .get_name = device_name,
        .get_description = device_description,
        .get_memory = device_memory,
        .get_type = device_type,
        .get_props = device_props,
        .init_backend = device_open_stream,
        .get_buffer_type = device_buffer_type,
        .supports_op = device_supports,
        .supports_buft = device_supports_buft,
    };
    registry.api_version = core.api_version;
    registry.iface = (ggml_backend_reg_i){registry_name, registry_device_count, registry_device, NULL};
}

GGML_PLUGIN_EXPORT ggml_backend_reg *ggml_backend_init(void) {
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start);
    return buffer_type ? &registry : NULL;
}

// This example's start-up touches no hardware. A real backend would score with `ggml_plugin_core_find` alone, without
// starting.
GGML_PLUGIN_EXPORT int ggml_backend_score(void) { return ggml_backend_init() != NULL; }
