// A vendor's plugin, as such plugins are: C, built against one release, with memory of its own, padded tensors, its own
// data in each tensor's `extra`, and transfers of whole tensors only. The release's stock CPU plugin computes for it.
//
// CPU_PLUGIN is that plugin's path. FOLDER may hold three files. If `fault` exists, it says what the next graph does: abort,
// hang, loop, or sleep for 3 seconds. If `broken` exists, the next start fails. If `graphs` exists, every graph is
// appended to it, as the plugin sees it. Like OpenCL's in older releases, its buffers have no `memset_tensor`.
#include <dlfcn.h>
#include <ggml-backend-impl.h>
#include <ggml-impl.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

enum { PADDING = 96, ALIGNMENT = 128, PADDING_BYTE = 0x5A };

static struct ggml_backend_device device;
static struct ggml_backend_buffer_type buffer_type;
static ggml_backend_dev_t cpu;

static size_t padded_size(ggml_backend_buffer_type_t type, const struct ggml_tensor *tensor) {
    return ggml_nbytes(tensor) + (ggml_is_quantized(tensor->type) ? PADDING : 0);
}

static bool has_marked_padding(const struct ggml_tensor *tensor) {
    return ggml_is_quantized(tensor->type) && !tensor->view_src &&
        tensor->buffer->usage != GGML_BACKEND_BUFFER_USAGE_COMPUTE;
}

static enum ggml_status init_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor) {
    tensor->extra = tensor->view_src ? tensor->view_src->extra : tensor->data;
    if (has_marked_padding(tensor)) memset((char *)tensor->data + ggml_nbytes(tensor), PADDING_BYTE, PADDING);
    return GGML_STATUS_SUCCESS;
}

// Finds a tensor's bytes through its `extra`, as OpenCL does.
static char *bytes_of(const struct ggml_tensor *tensor) {
    GGML_ASSERT(tensor->extra && (char *)tensor->extra + tensor->view_offs == tensor->data);
    return tensor->data;
}

static void buffer_set(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data, size_t at,
                       size_t size) {
    // No test writes this much to part of a tensor, so it would be a transfer that was cut into pieces.
    GGML_ASSERT(size == ggml_nbytes(tensor) || size < 1 << 20);
    memcpy(bytes_of(tensor) + at, data, size);
}

static void buffer_get(ggml_backend_buffer_t buffer, const struct ggml_tensor *tensor, void *data, size_t at,
                       size_t size) {
    GGML_ASSERT(size == ggml_nbytes(tensor) || size < 1 << 20);
    memcpy(data, bytes_of(tensor) + at, size);
}

static void buffer_clear(ggml_backend_buffer_t buffer, uint8_t value) { memset(buffer->context, value, buffer->size); }
static void buffer_free(ggml_backend_buffer_t buffer) { free(buffer->context); }
static void *buffer_base(ggml_backend_buffer_t buffer) { return buffer->context; }

static ggml_backend_buffer_t buffer_new(ggml_backend_buffer_type_t type, size_t size) {
    const struct ggml_backend_buffer_i slots = {
        .free_buffer = buffer_free, .get_base = buffer_base, .init_tensor = init_tensor,
        .set_tensor = buffer_set,   .get_tensor = buffer_get, .clear = buffer_clear};
    void *memory = size < 1ull << 32 ? aligned_alloc(ALIGNMENT, GGML_PAD(size, ALIGNMENT)) : NULL;
    return memory ? ggml_backend_buffer_init(type, slots, memory, size) : NULL;
}

static void describe(FILE *file, const struct ggml_tensor *tensor) {
    fprintf(file, " [%s %s flags=%d usage=%d at=%td view=%d+%zu", tensor->name, ggml_type_name(tensor->type),
            tensor->flags, tensor->buffer->usage, bytes_of(tensor) - (char *)tensor->buffer->context,
            !!tensor->view_src, tensor->view_offs);
    for (int i = 0; i < GGML_MAX_DIMS; i++) fprintf(file, " %ld*%zu", tensor->ne[i], tensor->nb[i]);
    fputc(']', file);
}

static void record(const struct ggml_cgraph *graph) {
    FILE *file = access(FOLDER "/graphs", W_OK) ? NULL : fopen(FOLDER "/graphs", "a");
    for (int i = 0; file && i < graph->n_nodes; i++) {
        const struct ggml_tensor *node = graph->nodes[i];
        if (ggml_is_empty(node) || node->buffer->buft != &buffer_type) continue;
        fprintf(file, "%s uses=%d", ggml_op_desc(node), ggml_node_get_use_count(graph, i));
        for (size_t word = 0; word < GGML_MAX_OP_PARAMS / sizeof(int32_t); word++) {
            fprintf(file, " %x", node->op_params[word]);
        }
        describe(file, node);
        for (int j = 0; j < GGML_MAX_SRC; j++) {
            if (node->src[j]) describe(file, node->src[j]);
        }
        fputc('\n', file);
    }
    if (file) fclose(file);
}

static void misbehave(void) {
    FILE *file = fopen(FOLDER "/fault", "r");
    if (!file) return;
    int fault = fgetc(file);
    fclose(file);
    remove(FOLDER "/fault");
    if (fault == 'a') GGML_ABORT("NPU error: \033[31mout of cheese");
    if (fault == 'h') pause();
    while (fault == 'l') sched_yield();
    if (fault == 's') sleep(3);
}

static enum ggml_status stream_compute(ggml_backend_t stream, struct ggml_cgraph *graph) {
    misbehave();
    record(graph);
    for (int i = 0; i < graph->n_nodes; i++) {
        const struct ggml_tensor *weights = graph->nodes[i]->src[0];
        if (graph->nodes[i]->op != GGML_OP_MUL_MAT || !has_marked_padding(weights)) continue;
        for (int at = 0; at < PADDING; at++) GGML_ASSERT(bytes_of(weights)[ggml_nbytes(weights) + at] == PADDING_BYTE);
    }
    // The CPU plugin takes an `extra` for its own only in its own buffer types.
    return ggml_backend_graph_compute(stream->context, graph);
}

// Swaps the first two neighbours that are matmuls of one input, as Vulkan's optimizer would reorder them.
static void stream_optimize(ggml_backend_t stream, struct ggml_cgraph *graph) {
    for (struct ggml_tensor **node = graph->nodes; node + 1 < graph->nodes + graph->n_nodes; node++) {
        struct ggml_tensor *first = node[0], *second = node[1];
        if (first->op != GGML_OP_MUL_MAT || second->op != GGML_OP_MUL_MAT || first->src[1] != second->src[1]) continue;
        node[0] = second, node[1] = first;
        return;
    }
}

static const char *name(void *anything) { return "NPU0"; }
static size_t alignment(ggml_backend_buffer_type_t type) { return ALIGNMENT; }
static void stream_free(ggml_backend_t stream) { ggml_backend_free(stream->context), free(stream); }

static ggml_backend_t device_open(ggml_backend_dev_t dev, const char *params) {
    static ggml_guid guid = "a test NPU";
    ggml_backend_t stream = malloc(sizeof *stream), inner = ggml_backend_dev_init(cpu, NULL);
    ((ggml_backend_set_n_threads_t)ggml_backend_reg_get_proc_address(cpu->reg, "ggml_backend_set_n_threads"))(inner, 1);
    const struct ggml_backend_i slots = {.get_name = (void *)name, .free = stream_free, .graph_compute = stream_compute,
                                         .graph_optimize = (void *)stream_optimize};
    *stream = (struct ggml_backend){.guid = &guid, .iface = slots, .device = dev, .context = inner};
    return stream;
}

static const char *device_description(ggml_backend_dev_t dev) { return "A test NPU"; }
static void device_memory(ggml_backend_dev_t dev, size_t *available, size_t *total) {
    *available = 3ull << 30, *total = 4ull << 30;
}
static enum ggml_backend_dev_type device_type(ggml_backend_dev_t dev) { return GGML_BACKEND_DEVICE_TYPE_GPU; }
static ggml_backend_buffer_type_t device_buffer_type(ggml_backend_dev_t dev) { return &buffer_type; }
static bool device_reads(ggml_backend_dev_t dev, ggml_backend_buffer_type_t type) { return type == &buffer_type; }
static bool device_supports(ggml_backend_dev_t dev, const struct ggml_tensor *node) {
    return ggml_backend_dev_supports_op(cpu, node);
}

static void device_props(ggml_backend_dev_t dev, struct ggml_backend_dev_props *props) {
    *props = (struct ggml_backend_dev_props){
        .name = name(dev), .description = device_description(dev), .type = device_type(dev),
        .device_id = "0000:42:00.0"};
    device_memory(dev, &props->memory_free, &props->memory_total);
}

static const char *registry_name(ggml_backend_reg_t reg) { return "NPU"; }
static size_t device_count(ggml_backend_reg_t reg) { return 1; }
static ggml_backend_dev_t device_at(ggml_backend_reg_t reg, size_t index) { return &device; }

ggml_backend_reg_t ggml_backend_init(void) {
    static struct ggml_backend_reg registry = {GGML_BACKEND_API_VERSION, {registry_name, device_count, device_at}};
    void *stock = dlopen(CPU_PLUGIN, RTLD_NOW);
    if (!stock || remove(FOLDER "/broken") == 0) return NULL;
    cpu = ggml_backend_reg_dev_get(((ggml_backend_init_t)dlsym(stock, "ggml_backend_init"))(), 0);
    buffer_type = (struct ggml_backend_buffer_type){
        {.get_name = (void *)name, .alloc_buffer = buffer_new, .get_alignment = alignment,
         .get_alloc_size = padded_size}, &device};
    device = (struct ggml_backend_device){
        {.get_name = (void *)name, .get_description = device_description, .get_memory = device_memory,
         .get_type = device_type, .get_props = device_props, .init_backend = device_open,
         .get_buffer_type = device_buffer_type, .supports_op = device_supports, .supports_buft = device_reads},
        &registry};
    return &registry;
}
