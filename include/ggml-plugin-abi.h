// ggml's backend interface, in every struct layout from ggml 0.9.4 to 1.0. Include ggml-plugin.h rather than this file:
// it selects the right layout.
//
// Layouts are named by letters. A struct that differs between releases has one definition per form, suffixed with the
// letter of the first layout that has that form.

#ifndef GGML_PLUGIN_ABI_H
#define GGML_PLUGIN_ABI_H

// Generated from plugin-sdk/abi/src/sys by `cargo run -p ggml-headers`. Do not edit.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef GGML_FILE_MAGIC
#error "This header takes the place of ggml's own, which describe one release only. Include one or the other."
#endif

typedef struct ggml_backend ggml_backend;
typedef struct ggml_backend_buffer ggml_backend_buffer;
typedef struct ggml_backend_buffer_type ggml_backend_buffer_type;
typedef struct ggml_backend_device ggml_backend_device;
typedef struct ggml_backend_event ggml_backend_event;
typedef struct ggml_backend_reg ggml_backend_reg;
typedef struct ggml_cgraph ggml_cgraph;
typedef struct ggml_context ggml_context;
typedef struct ggml_tensor ggml_tensor;
typedef struct ggml_threadpool ggml_threadpool;

#define GGML_MAX_N_THREADS 512

#define GGML_MAX_DIMS 4

#define GGML_MAX_SRC 10

#define GGML_MAX_OP_PARAM_WORDS 16

#define GGML_TENSOR_FLAG_INPUT 1

#define GGML_TENSOR_FLAG_OUTPUT 2

#define GGML_TENSOR_FLAG_COMPUTE 16

typedef int ggml_status;

typedef int ggml_log_level;

typedef bool (*ggml_abort_callback)(void *data);

typedef uint8_t ggml_guid[16];

typedef const char *(*ggml_stream_get_name_t)(ggml_backend *backend);

typedef void (*ggml_stream_free_t)(ggml_backend *backend);

// The leading fields of a tensor. The offsets of the fields after `data` depend on the build option `GGML_MAX_NAME`,
// so never copy or allocate a tensor through this type.
typedef struct ggml_tensor {
    int type;
    ggml_backend_buffer *buffer;
    int64_t ne[GGML_MAX_DIMS];
    size_t nb[GGML_MAX_DIMS];
    int op;
    int32_t op_params[GGML_MAX_OP_PARAM_WORDS];
    int32_t flags;
    struct ggml_tensor *src[GGML_MAX_SRC];
    struct ggml_tensor *view_src;
    size_t view_offs;
    void *data;
} ggml_tensor;

typedef void (*ggml_stream_set_tensor_async_t)(ggml_backend *backend,
                                               struct ggml_tensor *tensor,
                                               const void *data,
                                               size_t offset,
                                               size_t size);

typedef void (*ggml_stream_get_tensor_async_t)(ggml_backend *backend,
                                               const struct ggml_tensor *tensor,
                                               void *data,
                                               size_t offset,
                                               size_t size);

typedef bool (*ggml_stream_cpy_tensor_async_t)(ggml_backend *backend,
                                               ggml_backend *dst_backend,
                                               const struct ggml_tensor *src,
                                               struct ggml_tensor *dst);

typedef void (*ggml_stream_synchronize_t)(ggml_backend *backend);

typedef void *(*ggml_stream_graph_plan_create_t)(ggml_backend *backend, const ggml_cgraph *graph);

typedef void (*ggml_stream_graph_plan_free_t)(ggml_backend *backend, void *plan);

typedef void (*ggml_stream_graph_plan_update_t)(ggml_backend *backend, void *plan, const ggml_cgraph *graph);

typedef ggml_status (*ggml_stream_graph_plan_compute_t)(ggml_backend *backend, void *plan);

typedef ggml_status (*ggml_stream_graph_compute_t)(ggml_backend *backend, ggml_cgraph *graph);

typedef const char *(*ggml_device_get_name_t)(struct ggml_backend_device *device);

typedef const char *(*ggml_device_get_description_t)(struct ggml_backend_device *device);

typedef void (*ggml_device_get_memory_t)(struct ggml_backend_device *device, size_t *free, size_t *total);

typedef int (*ggml_device_get_type_t)(struct ggml_backend_device *device);

// A device's capabilities. Before ggml 0.20 `mmap_support` falls in the padding of `ggml_backend_dev_props`, so
// writing it is harmless.
typedef struct ggml_backend_dev_caps {
    bool async;
    bool host_buffer;
    bool buffer_from_host_ptr;
    bool events;
    bool mmap_support;
} ggml_backend_dev_caps;

typedef struct ggml_backend_dev_props {
    const char *name;
    const char *description;
    size_t memory_free;
    size_t memory_total;
    int type;
    const char *device_id;
    struct ggml_backend_dev_caps caps;
} ggml_backend_dev_props;

typedef void (*ggml_device_get_props_t)(struct ggml_backend_device *device, struct ggml_backend_dev_props *props);

typedef ggml_backend *(*ggml_device_init_backend_t)(struct ggml_backend_device *device, const char *params);

typedef ggml_backend_buffer_type *(*ggml_device_get_buffer_type_t)(struct ggml_backend_device *device);

typedef ggml_backend_buffer_type *(*ggml_device_get_host_buffer_type_t)(struct ggml_backend_device *device);

typedef ggml_backend_buffer *(*ggml_device_buffer_from_host_ptr_t)(struct ggml_backend_device *device,
                                                                   void *memory,
                                                                   size_t size,
                                                                   size_t max_tensor_size);

typedef bool (*ggml_device_supports_op_t)(struct ggml_backend_device *device, const struct ggml_tensor *op);

typedef bool (*ggml_device_supports_buft_t)(struct ggml_backend_device *device, ggml_backend_buffer_type *buft);

typedef bool (*ggml_device_offload_op_t)(struct ggml_backend_device *device, const struct ggml_tensor *op);

typedef struct ggml_backend_event *(*ggml_device_event_new_t)(struct ggml_backend_device *device);

typedef void (*ggml_device_event_free_t)(struct ggml_backend_device *device, struct ggml_backend_event *event);

typedef void (*ggml_device_event_synchronize_t)(struct ggml_backend_device *device, struct ggml_backend_event *event);

typedef struct ggml_backend_device_i {
    ggml_device_get_name_t get_name;
    ggml_device_get_description_t get_description;
    ggml_device_get_memory_t get_memory;
    ggml_device_get_type_t get_type;
    ggml_device_get_props_t get_props;
    ggml_device_init_backend_t init_backend;
    ggml_device_get_buffer_type_t get_buffer_type;
    ggml_device_get_host_buffer_type_t get_host_buffer_type;
    ggml_device_buffer_from_host_ptr_t buffer_from_host_ptr;
    ggml_device_supports_op_t supports_op;
    ggml_device_supports_buft_t supports_buft;
    ggml_device_offload_op_t offload_op;
    ggml_device_event_new_t event_new;
    ggml_device_event_free_t event_free;
    ggml_device_event_synchronize_t event_synchronize;
} ggml_backend_device_i;

typedef const char *(*ggml_reg_get_name_t)(struct ggml_backend_reg *reg);

typedef size_t (*ggml_reg_get_device_count_t)(struct ggml_backend_reg *reg);

typedef struct ggml_backend_device *(*ggml_reg_get_device_t)(struct ggml_backend_reg *reg, size_t index);

typedef void *(*ggml_reg_get_proc_address_t)(struct ggml_backend_reg *reg, const char *name);

typedef struct ggml_backend_reg_i {
    ggml_reg_get_name_t get_name;
    ggml_reg_get_device_count_t get_device_count;
    ggml_reg_get_device_t get_device;
    ggml_reg_get_proc_address_t get_proc_address;
} ggml_backend_reg_i;

typedef struct ggml_backend_reg {
    int api_version;
    struct ggml_backend_reg_i iface;
    void *context;
} ggml_backend_reg;

typedef struct ggml_backend_device {
    struct ggml_backend_device_i iface;
    struct ggml_backend_reg *reg;
    void *context;
} ggml_backend_device;

typedef struct ggml_backend_event {
    struct ggml_backend_device *device;
    void *context;
} ggml_backend_event;

typedef void (*ggml_stream_event_record_t)(ggml_backend *backend, struct ggml_backend_event *event);

typedef void (*ggml_stream_event_wait_t)(ggml_backend *backend, struct ggml_backend_event *event);

typedef struct ggml_backend_graph_optimize_params {
    void (*add_alloc_dep)(void *user_data, struct ggml_tensor *tensor, struct ggml_tensor *until);
    void *user_data;
} ggml_backend_graph_optimize_params;

// Cores of layouts A and B pass no `params`, so there the argument holds garbage and must not be read.
typedef void (*ggml_stream_graph_optimize_t)(ggml_backend *backend,
                                             ggml_cgraph *graph,
                                             struct ggml_backend_graph_optimize_params *params);

// Layout A.
typedef struct ggml_backend_i_a {
    ggml_stream_get_name_t get_name;
    ggml_stream_free_t free;
    ggml_stream_set_tensor_async_t set_tensor_async;
    ggml_stream_get_tensor_async_t get_tensor_async;
    ggml_stream_cpy_tensor_async_t cpy_tensor_async;
    ggml_stream_synchronize_t synchronize;
    ggml_stream_graph_plan_create_t graph_plan_create;
    ggml_stream_graph_plan_free_t graph_plan_free;
    ggml_stream_graph_plan_update_t graph_plan_update;
    ggml_stream_graph_plan_compute_t graph_plan_compute;
    ggml_stream_graph_compute_t graph_compute;
    ggml_stream_event_record_t event_record;
    ggml_stream_event_wait_t event_wait;
    ggml_stream_graph_optimize_t graph_optimize;
} ggml_backend_i_a;

typedef struct ggml_backend_a {
    const ggml_guid *guid;
    struct ggml_backend_i_a iface;
    struct ggml_backend_device *device;
    void *context;
} ggml_backend_a;

typedef void (*ggml_stream_set_tensor_2d_async_t)(ggml_backend *backend,
                                                  struct ggml_tensor *tensor,
                                                  const void *data,
                                                  size_t offset,
                                                  size_t size,
                                                  size_t copies,
                                                  size_t tensor_stride,
                                                  size_t data_stride);

typedef void (*ggml_stream_get_tensor_2d_async_t)(ggml_backend *backend,
                                                  const struct ggml_tensor *tensor,
                                                  void *data,
                                                  size_t offset,
                                                  size_t size,
                                                  size_t copies,
                                                  size_t tensor_stride,
                                                  size_t data_stride);

// Layouts B to D.
typedef struct ggml_backend_i_b {
    ggml_stream_get_name_t get_name;
    ggml_stream_free_t free;
    ggml_stream_set_tensor_async_t set_tensor_async;
    ggml_stream_get_tensor_async_t get_tensor_async;
    ggml_stream_set_tensor_2d_async_t set_tensor_2d_async;
    ggml_stream_get_tensor_2d_async_t get_tensor_2d_async;
    ggml_stream_cpy_tensor_async_t cpy_tensor_async;
    ggml_stream_synchronize_t synchronize;
    ggml_stream_graph_plan_create_t graph_plan_create;
    ggml_stream_graph_plan_free_t graph_plan_free;
    ggml_stream_graph_plan_update_t graph_plan_update;
    ggml_stream_graph_plan_compute_t graph_plan_compute;
    ggml_stream_graph_compute_t graph_compute;
    ggml_stream_event_record_t event_record;
    ggml_stream_event_wait_t event_wait;
    ggml_stream_graph_optimize_t graph_optimize;
} ggml_backend_i_b;

typedef struct ggml_backend_b {
    const ggml_guid *guid;
    struct ggml_backend_i_b iface;
    struct ggml_backend_device *device;
    void *context;
} ggml_backend_b;

typedef void (*ggml_buffer_free_buffer_t)(ggml_backend_buffer *buffer);

typedef void *(*ggml_buffer_get_base_t)(ggml_backend_buffer *buffer);

typedef ggml_status (*ggml_buffer_init_tensor_t)(ggml_backend_buffer *buffer, struct ggml_tensor *tensor);

typedef void (*ggml_buffer_memset_tensor_t)(ggml_backend_buffer *buffer,
                                            struct ggml_tensor *tensor,
                                            uint8_t value,
                                            size_t offset,
                                            size_t size);

typedef void (*ggml_buffer_set_tensor_t)(ggml_backend_buffer *buffer,
                                         struct ggml_tensor *tensor,
                                         const void *data,
                                         size_t offset,
                                         size_t size);

typedef void (*ggml_buffer_get_tensor_t)(ggml_backend_buffer *buffer,
                                         const struct ggml_tensor *tensor,
                                         void *data,
                                         size_t offset,
                                         size_t size);

typedef bool (*ggml_buffer_cpy_tensor_t)(ggml_backend_buffer *buffer,
                                         const struct ggml_tensor *src,
                                         struct ggml_tensor *dst);

typedef void (*ggml_buffer_clear_t)(ggml_backend_buffer *buffer, uint8_t value);

typedef void (*ggml_buffer_reset_t)(ggml_backend_buffer *buffer);

// Layout A.
typedef struct ggml_backend_buffer_i_a {
    ggml_buffer_free_buffer_t free_buffer;
    ggml_buffer_get_base_t get_base;
    ggml_buffer_init_tensor_t init_tensor;
    ggml_buffer_memset_tensor_t memset_tensor;
    ggml_buffer_set_tensor_t set_tensor;
    ggml_buffer_get_tensor_t get_tensor;
    ggml_buffer_cpy_tensor_t cpy_tensor;
    ggml_buffer_clear_t clear;
    ggml_buffer_reset_t reset;
} ggml_backend_buffer_i_a;

typedef struct ggml_backend_buffer_a {
    struct ggml_backend_buffer_i_a iface;
    ggml_backend_buffer_type *buft;
    void *context;
    size_t size;
    int usage;
} ggml_backend_buffer_a;

typedef void (*ggml_buffer_set_tensor_2d_t)(ggml_backend_buffer *buffer,
                                            struct ggml_tensor *tensor,
                                            const void *data,
                                            size_t offset,
                                            size_t size,
                                            size_t copies,
                                            size_t tensor_stride,
                                            size_t data_stride);

typedef void (*ggml_buffer_get_tensor_2d_t)(ggml_backend_buffer *buffer,
                                            const struct ggml_tensor *tensor,
                                            void *data,
                                            size_t offset,
                                            size_t size,
                                            size_t copies,
                                            size_t tensor_stride,
                                            size_t data_stride);

// Layouts B and C.
typedef struct ggml_backend_buffer_i_b {
    ggml_buffer_free_buffer_t free_buffer;
    ggml_buffer_get_base_t get_base;
    ggml_buffer_init_tensor_t init_tensor;
    ggml_buffer_memset_tensor_t memset_tensor;
    ggml_buffer_set_tensor_t set_tensor;
    ggml_buffer_get_tensor_t get_tensor;
    ggml_buffer_set_tensor_2d_t set_tensor_2d;
    ggml_buffer_get_tensor_2d_t get_tensor_2d;
    ggml_buffer_cpy_tensor_t cpy_tensor;
    ggml_buffer_clear_t clear;
    ggml_buffer_reset_t reset;
} ggml_backend_buffer_i_b;

typedef struct ggml_backend_buffer_b {
    struct ggml_backend_buffer_i_b iface;
    ggml_backend_buffer_type *buft;
    void *context;
    size_t size;
    int usage;
} ggml_backend_buffer_b;

typedef void (*ggml_buffer_set_tensor_n_t)(ggml_backend_buffer *buffer,
                                           struct ggml_tensor *const *tensors,
                                           const void *const *data,
                                           const size_t *offsets,
                                           const size_t *sizes,
                                           size_t count);

typedef void (*ggml_buffer_get_tensor_n_t)(ggml_backend_buffer *buffer,
                                           const struct ggml_tensor *const *tensors,
                                           void *const *data,
                                           const size_t *offsets,
                                           const size_t *sizes,
                                           size_t count);

typedef bool (*ggml_buffer_cpy_tensor_n_t)(ggml_backend_buffer *buffer,
                                           const struct ggml_tensor *const *srcs,
                                           struct ggml_tensor *const *dsts,
                                           size_t count);

// Layout D.
typedef struct ggml_backend_buffer_i_d {
    ggml_buffer_free_buffer_t free_buffer;
    ggml_buffer_get_base_t get_base;
    ggml_buffer_init_tensor_t init_tensor;
    ggml_buffer_memset_tensor_t memset_tensor;
    ggml_buffer_set_tensor_t set_tensor;
    ggml_buffer_get_tensor_t get_tensor;
    ggml_buffer_set_tensor_2d_t set_tensor_2d;
    ggml_buffer_get_tensor_2d_t get_tensor_2d;
    ggml_buffer_cpy_tensor_t cpy_tensor;
    ggml_buffer_clear_t clear;
    ggml_buffer_reset_t reset;
    ggml_buffer_set_tensor_n_t set_tensor_n;
    ggml_buffer_get_tensor_n_t get_tensor_n;
    ggml_buffer_cpy_tensor_n_t cpy_tensor_n;
} ggml_backend_buffer_i_d;

typedef struct ggml_backend_buffer_d {
    struct ggml_backend_buffer_i_d iface;
    ggml_backend_buffer_type *buft;
    void *context;
    size_t size;
    int usage;
} ggml_backend_buffer_d;

typedef const char *(*ggml_buft_get_name_t)(ggml_backend_buffer_type *buft);

typedef ggml_backend_buffer *(*ggml_buft_alloc_buffer_t)(ggml_backend_buffer_type *buft, size_t size);

typedef size_t (*ggml_buft_get_alignment_t)(ggml_backend_buffer_type *buft);

typedef size_t (*ggml_buft_get_max_size_t)(ggml_backend_buffer_type *buft);

typedef size_t (*ggml_buft_get_alloc_size_t)(ggml_backend_buffer_type *buft, const struct ggml_tensor *tensor);

typedef bool (*ggml_buft_is_host_t)(ggml_backend_buffer_type *buft);

// Layouts A and B.
typedef struct ggml_backend_buffer_type_i_a {
    ggml_buft_get_name_t get_name;
    ggml_buft_alloc_buffer_t alloc_buffer;
    ggml_buft_get_alignment_t get_alignment;
    ggml_buft_get_max_size_t get_max_size;
    ggml_buft_get_alloc_size_t get_alloc_size;
    ggml_buft_is_host_t is_host;
} ggml_backend_buffer_type_i_a;

typedef struct ggml_backend_buffer_type_a {
    struct ggml_backend_buffer_type_i_a iface;
    struct ggml_backend_device *device;
    void *context;
} ggml_backend_buffer_type_a;

typedef ggml_backend_buffer *(*ggml_buft_alloc_buffer_n_t)(ggml_backend_buffer_type *buft,
                                                           struct ggml_tensor **tensors,
                                                           int count);

typedef size_t (*ggml_buft_get_alloc_size_n_t)(ggml_backend_buffer_type *buft, struct ggml_tensor **tensors, int count);

// Layouts C and D.
typedef struct ggml_backend_buffer_type_i_c {
    ggml_buft_get_name_t get_name;
    ggml_buft_alloc_buffer_t alloc_buffer;
    ggml_buft_alloc_buffer_n_t alloc_buffer_n;
    ggml_buft_get_alignment_t get_alignment;
    ggml_buft_get_max_size_t get_max_size;
    ggml_buft_get_alloc_size_t get_alloc_size;
    ggml_buft_get_alloc_size_n_t get_alloc_size_n;
    ggml_buft_is_host_t is_host;
} ggml_backend_buffer_type_i_c;

typedef struct ggml_backend_buffer_type_c {
    struct ggml_backend_buffer_type_i_c iface;
    struct ggml_backend_device *device;
    void *context;
} ggml_backend_buffer_type_c;

typedef struct ggml_backend_feature {
    const char *name;
    const char *value;
} ggml_backend_feature;

typedef struct ggml_backend_reg *(*ggml_backend_init_t)(void);

typedef int (*ggml_backend_score_t)(void);

typedef struct ggml_init_params {
    size_t mem_size;
    void *mem_buffer;
    bool no_alloc;
} ggml_init_params;

typedef struct ggml_threadpool_params {
    bool cpumask[GGML_MAX_N_THREADS];
    int n_threads;
    int prio;
    uint32_t poll;
    bool strict_cpu;
    bool paused;
} ggml_threadpool_params;

typedef struct ggml_type_traits {
    const char *type_name;
    int64_t blck_size;
    int64_t blck_size_interleave;
    size_t type_size;
    bool is_quantized;
    void (*to_float)(const void *blocks, float *values, int64_t count);
    void (*from_float_ref)(const float *values, void *blocks, int64_t count);
} ggml_type_traits;

#define GGML_STATUS_ALLOC_FAILED -2

#define GGML_STATUS_FAILED -1

#define GGML_STATUS_SUCCESS 0

#define GGML_STATUS_ABORTED 1

#define GGML_LOG_LEVEL_DEBUG 1

#define GGML_LOG_LEVEL_INFO 2

#define GGML_LOG_LEVEL_WARN 3

#define GGML_LOG_LEVEL_ERROR 4

#define GGML_LOG_LEVEL_CONT 5

#endif  /* GGML_PLUGIN_ABI_H */
