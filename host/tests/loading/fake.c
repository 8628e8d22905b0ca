// A configurable fake plugin. A test copies the built library and patches these settings into its `settings` array:
//
//   name, description, type, id, memory, devices, score, api   what the plugin reports about itself
//   null=LEVEL.SLOT    leaves a slot empty           none=LEVEL.SLOT    makes a slot return NULL
//   at=STAGE do=DEED   does DEED at STAGE            print=TEXT         prints TEXT at STAGE, or else when loaded
//   mark=FILE          adds a line to FILE when loaded
//   wrong=OPERATION    gives it a wrong result       claims=nothing     supports no operation
//   only=INDEX         misbehaves or computes wrongly only on that device
//   layout=A           creates backends with ggml 0.9's struct layout

#include <ggml-plugin.h>

#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_DEVICES 1024

char settings[16384] = "<settings>";

static ggml_plugin_core core;
static ggml_backend_reg registry;
static ggml_backend_device devices[MAX_DEVICES];
static char names[MAX_DEVICES][64];

// Looks up a setting. `settings` holds KEY=VALUE strings, and ends with an empty string.
static const char *setting(const char *key, const char *otherwise) {
    for (const char *entry = settings; *entry; entry += strlen(entry) + 1) {
        if (!strncmp(entry, key, strlen(key)) && entry[strlen(key)] == '=') return entry + strlen(key) + 1;
    }
    return otherwise;
}

static bool is(const char *key, const char *value) { return !strcmp(setting(key, ""), value); }
static long long number(const char *key, long long otherwise) {
    return setting(key, NULL) ? atoll(setting(key, NULL)) : otherwise;
}

#define SLOT(name, function) (is("null", name) ? NULL : function)
#define RESULT(name, value) (is("none", name) ? NULL : value)

static void mark(void) {
    FILE *file = setting("mark", NULL) ? fopen(setting("mark", NULL), "a") : NULL;
    if (file) fprintf(file, "%d\n", getpid()), fclose(file);
}

static void hang(void) {
    for (;;) pause();
}

static void write_to_sockets(const void *bytes, size_t size) {
    for (int descriptor = 3; descriptor < 64; descriptor++) send(descriptor, bytes, size, MSG_NOSIGNAL);
}

static void start_sleeper(bool leaves_group) {
    int marked[2];
    if (pipe(marked)) abort();
    if (fork() == 0) {
        if (leaves_group) setsid();
        mark();
        close(marked[1]);
        hang();
    }
    close(marked[1]);
    while (read(marked[0], &(char){0}, 1) > 0) {}
}

// std::__throw_runtime_error
void _ZSt21__throw_runtime_errorPKc(const char *text);

static void reach(const char *stage) {
    if (strcmp(setting("at", "constructor"), stage)) return;
    if (setting("print", NULL)) puts(setting("print", NULL));
    if (is("do", "segv")) *(volatile int *)NULL = 0;
    if (is("do", "ill")) raise(SIGILL);
    if (is("do", "abort")) abort();
    if (is("do", "need_driver") && !dlopen("libdriver.so", RTLD_LAZY)) abort();
    if (is("do", "exit")) exit(0);
    if (is("do", "throw")) _ZSt21__throw_runtime_errorPKc("no driver");
    if (is("do", "stop")) raise(SIGSTOP);
    if (is("do", "fork-and-crash")) start_sleeper(false), abort();
    if (is("do", "daemon-and-hang")) start_sleeper(true), hang();
    if (is("do", "daemon")) start_sleeper(true);
    if (is("do", "hang")) hang();
    while (is("do", "flood")) printf("%4000s\n", "flood"), usleep(1000);
    for (int descriptor = 3; is("do", "close") && descriptor < 64; descriptor++) close(descriptor);
    if (is("do", "garble")) write_to_sockets("\3\0\0\0}{!", 7);
    if (is("do", "shout")) write_to_sockets("\xff\xff\xff\x7f", 4);
    if (is("do", "spoil")) setenv("FAKE_SPOILED", "1", 1);
    if (is("do", "crash-if-spoiled") && getenv("FAKE_SPOILED")) abort();
}

__attribute__((constructor)) static void loaded(void) { mark(), reach("constructor"); }
__attribute__((destructor)) static void unloaded(void) { reach("destructor"); }

static bool supports(ggml_backend_device *device, const ggml_tensor *node) {
    if (is("claims", "nothing")) return false;
    return ggml_plugin_op_is(&core, node, "ADD") || ggml_plugin_op_is(&core, node, "MUL");
}

static bool is_faulty(ggml_backend_device *device) { return number("only", device - devices) == device - devices; }

static ggml_status compute(ggml_backend *stream, ggml_cgraph *graph) {
    const bool faulty = is_faulty(GGML_PLUGIN_FUNCTION(&core, void *(*)(void *), "ggml_backend_get_device")(stream));
    if (faulty) reach("compute");
    for (int i = 0; i < core.ggml_graph_n_nodes(graph); i++) {
        const ggml_tensor *node = core.ggml_graph_node(graph, i);
        const float *a = node->src[0]->data, *b = node->src[1]->data;
        for (int64_t j = 0; j < node->ne[0] * node->ne[1]; j++) {
            float result = ggml_plugin_op_is(&core, node, "ADD") ? a[j] + b[j] : a[j] * b[j];
            ((float *)node->data)[j] = result + (j == 5 && faulty && is("wrong", core.ggml_op_name(node->op)));
        }
    }
    return is("none", "stream.graph_compute") ? GGML_STATUS_FAILED : GGML_STATUS_SUCCESS;
}

static const char *stream_name(ggml_backend *stream) { return "fake"; }
static void stream_free(ggml_backend *stream) { free(stream); }

static ggml_backend *open_stream(ggml_backend_device *device, const char *params) {
    static const ggml_guid guid = "fake";
    if (is_faulty(device)) reach("stream");
    ggml_plugin_core assumed = core;
    if (is("layout", "A")) assumed.layout = GGML_PLUGIN_LAYOUT_A;
    const ggml_backend_i_b slots = {.get_name = stream_name, .free = SLOT("stream.free", stream_free),
                                    .graph_compute = SLOT("stream.graph_compute", compute)};
    const ggml_backend_b stream = {.guid = &guid, .iface = slots, .device = device};
    return is_faulty(device) && is("none", "device.init_backend") ? NULL : ggml_plugin_stream_new(&assumed, stream);
}

static void *buffer_base(ggml_backend_buffer *buffer) { return ggml_plugin_buffer_context(&core, buffer); }
static void buffer_free(ggml_backend_buffer *buffer) { free(buffer_base(buffer)); }
static void buffer_clear(ggml_backend_buffer *buffer, uint8_t value) {
    memset(buffer_base(buffer), value,
           GGML_PLUGIN_FUNCTION(&core, size_t(*)(void *), "ggml_backend_buffer_get_size")(buffer));
}
static void buffer_set(ggml_backend_buffer *buffer, ggml_tensor *tensor, const void *data, size_t offset, size_t size) {
    memcpy((char *)tensor->data + offset, data, size);
}
static void buffer_get(ggml_backend_buffer *buffer, const ggml_tensor *tensor, void *data, size_t offset, size_t size) {
    memcpy(data, (char *)tensor->data + offset, size);
}

static ggml_backend_buffer *buffer_new(ggml_backend_buffer_type *type, size_t size) {
    const ggml_backend_buffer_i_d slots = {
        .free_buffer = buffer_free, .get_base = SLOT("buffer.get_base", buffer_base), .clear = buffer_clear,
        .set_tensor = SLOT("buffer.set_tensor", buffer_set), .get_tensor = buffer_get};
    return ggml_plugin_buffer_new(&core, type, slots, calloc(size, 1), size);
}

static const char *type_name(ggml_backend_buffer_type *type) { return "fake"; }
static size_t type_alignment(ggml_backend_buffer_type *type) { return 16; }

static ggml_backend_buffer_type *buffer_type(ggml_backend_device *device) {
    static ggml_plugin_buffer_type room;
    const ggml_backend_buffer_type_i_c slots = {
        .get_name = type_name, .alloc_buffer = SLOT("type.alloc_buffer", buffer_new), .get_alignment = type_alignment};
    const ggml_backend_buffer_type_c type = {slots, devices, NULL};
    return RESULT("device.get_buffer_type", ggml_plugin_buffer_type_init(&core, &room, type));
}

static bool reaches(ggml_backend_device *device, ggml_backend_buffer_type *type) { return type == buffer_type(device); }
static const char *name(ggml_backend_device *device) { return RESULT("device.get_name", names[device - devices]); }
static const char *description(ggml_backend_device *device) { return setting("description", "A fake"); }
static int kind(ggml_backend_device *device) { return number("type", GGML_PLUGIN_DEVICE_GPU); }

static void memory(ggml_backend_device *device, size_t *available, size_t *total) {
    *available = *total = number("memory", 0);
}

static void props(ggml_backend_device *device, ggml_backend_dev_props *props) {
    if (is_faulty(device)) reach("devices");
    *props = (ggml_backend_dev_props){.name = name(device), .type = kind(device), .device_id = setting("id", NULL)};
}

static const char *registry_name(ggml_backend_reg *reg) { return RESULT("registry.get_name", setting("name", "Fake")); }
static size_t device_count(ggml_backend_reg *reg) { return number("devices", 1); }
static ggml_backend_device *device_at(ggml_backend_reg *reg, size_t index) {
    return RESULT("registry.get_device", &devices[index]);
}

#ifndef NO_INIT
GGML_PLUGIN_EXPORT ggml_backend_reg *ggml_backend_init(void) {
    reach("init");
    if (ggml_plugin_core_find(&core)) return NULL;
    for (size_t i = 0; i < MAX_DEVICES; i++) {
        snprintf(names[i], sizeof names[i], "%.40s%zu", setting("name", "Fake"), i);
        devices[i].reg = SLOT("device.reg", &registry);
        devices[i].iface = (ggml_backend_device_i){
            .get_name = name, .get_description = description, .get_memory = SLOT("device.get_memory", memory),
            .get_type = kind, .get_props = SLOT("device.get_props", props), .init_backend = open_stream,
            .get_buffer_type = buffer_type, .supports_op = SLOT("device.supports_op", supports),
            .supports_buft = reaches};
    }
    registry.api_version = number("api", core.api_version);
    registry.iface = (ggml_backend_reg_i){registry_name, SLOT("registry.get_device_count", device_count), device_at, NULL};
    return RESULT("init", &registry);
}
#endif

#ifndef NO_SCORE
GGML_PLUGIN_EXPORT int ggml_backend_score(void) {
    reach("score");
    return number("score", 1);
}
#endif

#ifdef IMPORTS
void IMPORTS(void);
void (*imported)(void) = IMPORTS;
#endif
