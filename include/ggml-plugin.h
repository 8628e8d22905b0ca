// Write a ggml plugin in C11 whose one binary works in every release from 0.9.4 on. See plugins/examples/c for an
// example.
//
// The plugin links no ggml library. It finds the ggml core (libggml-base) in the process that loads it, and measures
// the layout of that core's vtables. You fill in the newest vtables, and the functions here convert them to the core's
// layout. Operations are identified by name, because their numbers differ between releases.
//
// For ELF systems only. Include this before any system header, or compile with -D_GNU_SOURCE, and link with -ldl.

#ifndef GGML_PLUGIN_H
#define GGML_PLUGIN_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "ggml-plugin-abi.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

// Exports a function from the plugin. Put it on `ggml_backend_init` and `ggml_backend_score`.
#define GGML_PLUGIN_EXPORT __attribute__((visibility("default")))

enum ggml_plugin_layout { GGML_PLUGIN_LAYOUT_A, GGML_PLUGIN_LAYOUT_B, GGML_PLUGIN_LAYOUT_C, GGML_PLUGIN_LAYOUT_D };

// These numbers are the same in every release.
enum { GGML_PLUGIN_DEVICE_CPU, GGML_PLUGIN_DEVICE_GPU, GGML_PLUGIN_DEVICE_IGPU, GGML_PLUGIN_DEVICE_ACCEL };
enum { GGML_PLUGIN_TYPE_F32, GGML_PLUGIN_TYPE_F16 };

// The process's ggml core, `libggml-base`: its measured layout, and the functions that every plugin needs.
typedef struct ggml_plugin_core {
    void *module;
    enum ggml_plugin_layout layout;
    int api_version;
    // Whether the core marks the nodes to compute with GGML_TENSOR_FLAG_COMPUTE, so that other nodes must be skipped.
    bool selects_nodes;

    void (*ggml_log_internal)(ggml_log_level level, const char *format, ...);
    const char *(*ggml_op_name)(int op);
    int (*ggml_graph_n_nodes)(ggml_cgraph *graph);
    ggml_tensor *(*ggml_graph_node)(ggml_cgraph *graph, int index);
    ggml_backend_buffer_type *(*ggml_backend_buffer_get_type)(ggml_backend_buffer *buffer);
} ggml_plugin_core;

// Looks up a function of the core, and casts it to the pointer type `type`. Gives NULL if this release lacks the
// function.
#define GGML_PLUGIN_FUNCTION(core, type, name) ((type)ggml_plugin_function_((core)->module, name))

// Names that end with an underscore are private to this header.

typedef void (*ggml_plugin_function_t_)(void);

static inline ggml_plugin_function_t_ ggml_plugin_function_(void *module, const char *name) {
    void *address = dlsym(module, name);
    ggml_plugin_function_t_ function;
    memcpy(&function, &address, sizeof function);
    return function;
}

struct ggml_plugin_module_search_ {
    size_t skip;
    char *name;
};

static inline int ggml_plugin_copy_name_(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct ggml_plugin_module_search_ *search = data;
    if (search->skip-- > 0) return 0;
    search->name = strdup(info->dlpi_name ? info->dlpi_name : "");
    return 1;
}

// Finds the core by asking every loaded module for one of its symbols. The global scope would miss a core that was
// opened with RTLD_LOCAL, and the core's file name varies. Returns NULL, or the reason for failure.
static inline const char *ggml_plugin_locate_(void **module) {
    void *found = NULL;
    for (size_t index = 0;; index++) {
        // Fetch one name per walk, because no module may be opened while dl_iterate_phdr holds the dynamic linker's
        // lock.
        struct ggml_plugin_module_search_ search = {index, NULL};
        dl_iterate_phdr(ggml_plugin_copy_name_, &search);
        if (!search.name) break;
        void *candidate = dlopen(*search.name ? search.name : NULL, RTLD_LAZY | RTLD_NOLOAD);
        free(search.name);
        if (!candidate) continue;
        void *address = dlsym(candidate, "ggml_backend_buffer_init");
        if (address && !found) {
            found = address;
            *module = candidate;
            continue;
        }
        dlclose(candidate);
        if (address && address != found) return "this process holds several ggml cores";
    }
    return found ? NULL : "this process has no ggml core, or does not export it";
}

static inline size_t ggml_plugin_marked_slot_(void *object) {
    (void)object;
    return 1;
}

static inline size_t ggml_plugin_other_slot_(void *object) {
    (void)object;
    return 0;
}

// The size of the dummy objects below: several times the largest vtable, so that a future core still reads inside them.
enum { GGML_PLUGIN_DUMMY_WORDS_ = 64 };

// Whether an accessor of the core returns the word at `offset` of its object.
static inline bool ggml_plugin_reads_(void *module, const char *accessor, size_t offset) {
    size_t words[GGML_PLUGIN_DUMMY_WORDS_];
    for (size_t i = 0; i < GGML_PLUGIN_DUMMY_WORDS_; i++) words[i] = i * sizeof(size_t);
    size_t (*read)(void *) = (size_t(*)(void *))ggml_plugin_function_(module, accessor);
    return read && read(words) == offset;
}

// Whether a function of the core calls the slot at `offset` of its object.
static inline bool ggml_plugin_calls_(void *module, const char *caller, size_t offset) {
    size_t (*slots[GGML_PLUGIN_DUMMY_WORDS_])(void *);
    for (size_t i = 0; i < GGML_PLUGIN_DUMMY_WORDS_; i++) {
        slots[i] = i * sizeof *slots == offset ? ggml_plugin_marked_slot_ : ggml_plugin_other_slot_;
    }
    int (*call)(void *, void *) = (int (*)(void *, void *))ggml_plugin_function_(module, caller);
    return call && call(slots, slots) == 1;
}

// Whether ggml_backend_dev_props has the known size. The core zeroes the struct before it calls the device, so the
// number of zeroed bytes is its size.
static inline bool ggml_plugin_props_fit_(void *module) {
    size_t (*slots[GGML_PLUGIN_DUMMY_WORDS_])(void *);
    for (size_t i = 0; i < GGML_PLUGIN_DUMMY_WORDS_; i++) slots[i] = ggml_plugin_other_slot_;
    size_t props[16 * GGML_PLUGIN_DUMMY_WORDS_], zeroed = 0;
    memset(props, 0xff, sizeof props);
    void (*get)(void *, void *) = (void (*)(void *, void *))ggml_plugin_function_(module, "ggml_backend_dev_get_props");
    if (get) get(slots, props);
    while (zeroed < GGML_PLUGIN_DUMMY_WORDS_ && !props[zeroed]) zeroed++;
    return zeroed * sizeof *props == sizeof(ggml_backend_dev_props);
}

#define GGML_PLUGIN_FITS_(module, stream, buft, buffer)                                                   \
    (ggml_plugin_reads_(module, "ggml_backend_dev_backend_reg", offsetof(ggml_backend_device, reg)) &&    \
     ggml_plugin_reads_(module, "ggml_backend_get_device", offsetof(stream, device)) &&                   \
     ggml_plugin_reads_(module, "ggml_backend_buft_get_device", offsetof(buft, device)) &&                \
     ggml_plugin_reads_(module, "ggml_backend_buffer_get_type", sizeof(buffer)) &&                        \
     ggml_plugin_calls_(module, "ggml_backend_graph_compute_async", offsetof(stream, iface.graph_compute)) && \
     ggml_plugin_calls_(module, "ggml_backend_buft_get_alignment", offsetof(buft, iface.get_alignment)))

// Finds and measures the core. Call it once. Returns NULL on success, or else the reason why the plugin must score 0.
// Even on failure, `ggml_log_internal` is set if a core was found, so that the plugin can log the reason.
static inline const char *ggml_plugin_core_find(ggml_plugin_core *core) {
    *core = (ggml_plugin_core){0};
    const char *refusal = ggml_plugin_locate_(&core->module);
    if (!core->module) return refusal;
    core->ggml_log_internal = GGML_PLUGIN_FUNCTION(core, void (*)(int, const char *, ...), "ggml_log_internal");
    if (refusal) return refusal;

    core->ggml_op_name = GGML_PLUGIN_FUNCTION(core, const char *(*)(int), "ggml_op_name");
    core->ggml_graph_n_nodes = GGML_PLUGIN_FUNCTION(core, int (*)(ggml_cgraph *), "ggml_graph_n_nodes");
    core->ggml_graph_node = GGML_PLUGIN_FUNCTION(core, ggml_tensor *(*)(ggml_cgraph *, int), "ggml_graph_node");
    core->ggml_backend_buffer_get_type = GGML_PLUGIN_FUNCTION(
        core, ggml_backend_buffer_type *(*)(ggml_backend_buffer *), "ggml_backend_buffer_get_type");
    const char *(*get_name)(void *) = GGML_PLUGIN_FUNCTION(core, const char *(*)(void *), "ggml_get_name");
    if (!core->ggml_log_internal || !core->ggml_op_name || !core->ggml_graph_n_nodes || !core->ggml_graph_node ||
        !get_name) {
        return "the ggml core lacks a function that every release since 0.9.4 has";
    }

    // In every known release, a tensor's name directly follows the fields that our ggml_tensor declares.
    ggml_tensor tensors[2] = {{0}};
    if (get_name(tensors) != (const char *)&tensors[1] ||
        !ggml_plugin_reads_(core->module, "ggml_get_data", offsetof(ggml_tensor, data))) {
        return "the ggml core's tensors have an unknown layout";
    }

    void *module = core->module;
    if (GGML_PLUGIN_FITS_(module, ggml_backend_a, ggml_backend_buffer_type_a, ggml_backend_buffer_i_a)) {
        core->layout = GGML_PLUGIN_LAYOUT_A;
    } else if (GGML_PLUGIN_FITS_(module, ggml_backend_b, ggml_backend_buffer_type_a, ggml_backend_buffer_i_b)) {
        core->layout = GGML_PLUGIN_LAYOUT_B;
    } else if (GGML_PLUGIN_FITS_(module, ggml_backend_b, ggml_backend_buffer_type_c, ggml_backend_buffer_i_b)) {
        core->layout = GGML_PLUGIN_LAYOUT_C;
    } else if (GGML_PLUGIN_FITS_(module, ggml_backend_b, ggml_backend_buffer_type_c, ggml_backend_buffer_i_d)) {
        core->layout = GGML_PLUGIN_LAYOUT_D;
    } else {
        return "the ggml core's vtables have an unknown layout";
    }
    if (!ggml_plugin_calls_(module, "ggml_backend_reg_get_proc_address",
                            offsetof(ggml_backend_reg, iface.get_proc_address)) ||
        !ggml_plugin_props_fit_(module)) {
        return "the ggml core's registry entries or device properties have an unknown layout";
    }
    const char *(*version)(void) = GGML_PLUGIN_FUNCTION(core, const char *(*)(void), "ggml_version");
    if (!version || !version() || !core->ggml_op_name(0)) {
        return "the ggml core is patched: ggml_version or ggml_op_name gives no text";
    }
    core->api_version = core->layout >= GGML_PLUGIN_LAYOUT_C ? 3 : 2;
    core->selects_nodes = dlsym(module, "ggml_build_forward_select") != NULL;
    return NULL;
}

// Allocates a stream in the core's layout, or returns NULL if out of memory. The stream's `free` slot must end with
// `free(stream)`.
static inline ggml_backend *ggml_plugin_stream_new(const ggml_plugin_core *core, ggml_backend_b newest) {
    void *stream = malloc(sizeof newest);
    if (!stream) return NULL;
    const ggml_backend_i_b *i = &newest.iface;
    const ggml_backend_a a = {
        newest.guid,
        {i->get_name, i->free, i->set_tensor_async, i->get_tensor_async, i->cpy_tensor_async, i->synchronize,
         i->graph_plan_create, i->graph_plan_free, i->graph_plan_update, i->graph_plan_compute, i->graph_compute,
         i->event_record, i->event_wait, i->graph_optimize},
        newest.device,
        newest.context,
    };
    return core->layout >= GGML_PLUGIN_LAYOUT_B ? memcpy(stream, &newest, sizeof newest) : memcpy(stream, &a, sizeof a);
}

// Returns the `context` of a stream that `ggml_plugin_stream_new` created.
static inline void *ggml_plugin_stream_context(const ggml_plugin_core *core, ggml_backend *stream) {
    return core->layout >= GGML_PLUGIN_LAYOUT_B ? ((ggml_backend_b *)stream)->context
                                                : ((ggml_backend_a *)stream)->context;
}

// Storage for a buffer type in any layout. ggml never frees a buffer type, so this is usually a static variable.
typedef union ggml_plugin_buffer_type {
    ggml_backend_buffer_type_a a;
    ggml_backend_buffer_type_c c;
} ggml_plugin_buffer_type;

// Writes a buffer type into `room` in the core's layout, and returns the pointer to give to ggml.
static inline ggml_backend_buffer_type *ggml_plugin_buffer_type_init(const ggml_plugin_core *core,
                                                                     ggml_plugin_buffer_type *room,
                                                                     ggml_backend_buffer_type_c newest) {
    const ggml_backend_buffer_type_i_c *i = &newest.iface;
    if (core->layout >= GGML_PLUGIN_LAYOUT_C) {
        room->c = newest;
    } else {
        room->a = (ggml_backend_buffer_type_a){
            {i->get_name, i->alloc_buffer, i->get_alignment, i->get_max_size, i->get_alloc_size, i->is_host},
            newest.device,
            newest.context,
        };
    }
    return (ggml_backend_buffer_type *)room;
}

#define GGML_PLUGIN_BUFFER_INIT_(core, vtable)                                                                \
    GGML_PLUGIN_FUNCTION(core, ggml_backend_buffer *(*)(ggml_backend_buffer_type *, vtable, void *, size_t), \
                         "ggml_backend_buffer_init")

// Creates a buffer in the core's layout. The core frees the buffer itself, after calling its `free_buffer` slot.
static inline ggml_backend_buffer *ggml_plugin_buffer_new(const ggml_plugin_core *core, ggml_backend_buffer_type *buft,
                                                          ggml_backend_buffer_i_d i, void *context, size_t size) {
    const ggml_backend_buffer_i_a a = {i.free_buffer, i.get_base,   i.init_tensor, i.memset_tensor, i.set_tensor,
                                       i.get_tensor,  i.cpy_tensor, i.clear,       i.reset};
    const ggml_backend_buffer_i_b b = {i.free_buffer, i.get_base,   i.init_tensor,   i.memset_tensor,
                                       i.set_tensor,  i.get_tensor, i.set_tensor_2d, i.get_tensor_2d,
                                       i.cpy_tensor,  i.clear,      i.reset};
    switch (core->layout) {
    case GGML_PLUGIN_LAYOUT_A: return GGML_PLUGIN_BUFFER_INIT_(core, ggml_backend_buffer_i_a)(buft, a, context, size);
    case GGML_PLUGIN_LAYOUT_D: return GGML_PLUGIN_BUFFER_INIT_(core, ggml_backend_buffer_i_d)(buft, i, context, size);
    default: return GGML_PLUGIN_BUFFER_INIT_(core, ggml_backend_buffer_i_b)(buft, b, context, size);
    }
}

// Returns the `context` of a buffer that `ggml_plugin_buffer_new` created.
static inline void *ggml_plugin_buffer_context(const ggml_plugin_core *core, ggml_backend_buffer *buffer) {
    switch (core->layout) {
    case GGML_PLUGIN_LAYOUT_A: return ((ggml_backend_buffer_a *)buffer)->context;
    case GGML_PLUGIN_LAYOUT_D: return ((ggml_backend_buffer_d *)buffer)->context;
    default: return ((ggml_backend_buffer_b *)buffer)->context;
    }
}

// Returns the type of the buffer that holds a tensor, or NULL if the tensor is not allocated yet.
static inline ggml_backend_buffer_type *ggml_plugin_buffer_type_of(const ggml_plugin_core *core,
                                                                   const ggml_tensor *tensor) {
    ggml_backend_buffer *buffer = tensor->view_src ? tensor->view_src->buffer : tensor->buffer;
    return buffer ? core->ggml_backend_buffer_get_type(buffer) : NULL;
}

// Whether a node's operation has this name, such as "MUL_MAT". Operation numbers differ between releases.
static inline bool ggml_plugin_op_is(const ggml_plugin_core *core, const ggml_tensor *node, const char *name) {
    const char *its_name = core->ggml_op_name(node->op);
    return its_name && strcmp(its_name, name) == 0;
}

// Whether a node uses at most the first `sources` sources and the first `parameter_words` words of op_params. Newer
// releases add both to existing operations, and a kernel that ignores one computes wrong results.
static inline bool ggml_plugin_op_has_only(const ggml_tensor *node, int sources, int parameter_words) {
    for (int i = sources; i < GGML_MAX_SRC; i++) {
        if (node->src[i]) return false;
    }
    for (int i = parameter_words; i < GGML_MAX_OP_PARAM_WORDS; i++) {
        if (node->op_params[i]) return false;
    }
    return true;
}

// Whether a tensor is a leaf or a view, which every device must report as supported.
static inline bool ggml_plugin_op_is_view(const ggml_plugin_core *core, const ggml_tensor *node) {
    return ggml_plugin_op_is(core, node, "NONE") || ggml_plugin_op_is(core, node, "VIEW") ||
           ggml_plugin_op_is(core, node, "RESHAPE") || ggml_plugin_op_is(core, node, "PERMUTE") ||
           ggml_plugin_op_is(core, node, "TRANSPOSE");
}

// Whether `graph_compute` must compute a node: it is not a view, not empty, and not on an unselected branch.
static inline bool ggml_plugin_needs_work(const ggml_plugin_core *core, const ggml_tensor *node) {
    bool empty = !node->ne[0] || !node->ne[1] || !node->ne[2] || !node->ne[3];
    bool selected = !core->selects_nodes || (node->flags & GGML_TENSOR_FLAG_COMPUTE);
    return selected && !empty && !ggml_plugin_op_is_view(core, node);
}

#endif // GGML_PLUGIN_H
