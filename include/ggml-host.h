// libggml-host: loads, checks and ranks ggml backend plugins, and initializes the best backend in one call.
//
//     ggml_backend_t backend = ggml_host_init_backend(NULL, NULL, NULL, NULL);
//
// It returns ggml's own objects, which the application passes to ggml as usual. These rules hold for all functions:
//
// - Each struct starts with its size, so that later releases can add fields. Zero the struct, then set struct_size. A
//   zero field takes its default, and a NULL pointer to the struct selects the defaults for all fields.
// - A list is a NULL-terminated array, and a NULL list is empty. The library copies strings and lists.
// - If `error` is NULL, failures go to ggml's log. Otherwise *error is set to NULL on success, and on failure to an
//   error that the caller frees with ggml_host_error_free.
// - Every free function accepts NULL. Devices and registry entries live as long as the process.
// - Any thread may call any function, and no function lets a C++ exception escape.

#ifndef GGML_HOST_H
#define GGML_HOST_H

// Generated from host/c-library by `cargo run -p ggml-headers`. Do not edit.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// These declarations match ggml-backend.h, so that header may be included before this one, after it, or not at all.
struct ggml_cgraph;
struct ggml_context;
typedef struct ggml_backend *ggml_backend_t;
typedef struct ggml_backend_buffer *ggml_backend_buffer_t;
typedef struct ggml_backend_device *ggml_backend_dev_t;
typedef struct ggml_backend_reg *ggml_backend_reg_t;

// Returned instead of an enum ggml_type when the device supports none of the candidate types, or the call failed.
#define GGML_HOST_TYPE_NONE -1

// A set of loaded backends and their devices.
//
// Every function that takes a host also accepts NULL for the process-wide host. That is the host behind
// ggml_backend_dev_count and ggml's other registry functions, which this library also exports.
typedef struct ggml_host ggml_host;

// The category and message of a failed call. Free it with ggml_host_error_free.
typedef struct ggml_host_error ggml_host_error;

// A snapshot of a host's core, plugins and devices. Every pointer read from it is valid until the report is freed.
//
// Its strings come from the plugins unchanged, so they may contain control characters. Only the JSON is escaped.
typedef struct ggml_host_report ggml_host_report;

// The category of an error: one of the GGML_HOST_ERROR_* constants. Later releases may add more.
typedef int ggml_host_error_kind;

// Controls which plugins are loaded. The fields match the options of the ggml-host command. A field that is left zero
// takes its value from the matching GGML_HOST_* environment variable.
typedef struct ggml_host_load_options {
    // sizeof(ggml_host_load_options)
    size_t struct_size;
    // Folders to search for plugins instead of the default folders.
    const char *const *paths;
    // Additional plugin files to load, without ranking them against other variants.
    const char *const *plugins;
    // Glob patterns of plugin files to skip before any of their code runs, such as "*vulkan*".
    const char *const *exclude;
    // Glob patterns of variants to choose regardless of their score, such as "haswell".
    const char *const *prefer;
    // Devices that must be present for the load to succeed, in any form that ggml_host_select accepts.
    const char *const *require;
    // RPC servers whose devices to add, each as "HOST:PORT".
    const char *const *rpc;
    // The path of the ggml core (libggml-base) to load if the process has none yet. Default: the core that the plugins
    // were built for, else the bundled core.
    const char *core;
    // The path of the ggml-host command, which tests ("probes") each plugin in a child process. Default: the command
    // installed near this library, else the one on PATH.
    const char *probe_helper;
    // If true, plugins are loaded straight into this process, without being probed first.
    bool no_probe;
    // If true, only the folders in `paths` are searched.
    bool no_default_places;
    // If true, every variant that this machine can run is loaded, not only the best.
    bool all_variants;
    // If true, GGML_BACKEND_PATH and the environment variables for these options are ignored.
    bool ignore_environment;
    // The time limit for probing one plugin, or for connecting to one RPC server. Default: 30.
    double timeout_seconds;
    // Glob patterns of plugins to run in a child process, each with its own core. Such a plugin may come from another
    // ggml release, and its crash only fails a call.
    const char *const *isolate;
} ggml_host_load_options;

// Controls how ggml_host_init_backend chooses a device.
typedef struct ggml_host_ladder_options {
    // sizeof(ggml_host_ladder_options)
    size_t struct_size;
    // The number of CPU threads, at most 512. Default: the number of CPUs available to the process.
    int n_threads;
    // If true, the call fails instead of trying other devices when `device` is missing or fails to initialize. The
    // environment variable can then choose only among the devices that match `device`. If `device` is NULL, the device
    // that the variable names is required.
    bool required;
    // If true, operations that the accelerator does not support run on the CPU: see ggml_host_init_fallback.
    bool fallback;
    // The application's preferred device, tried before the best one, in any form that ggml_host_select accepts.
    const char *device;
    // The environment variable with which the user picks a device. Default: "GGML_HOST_DEVICE".
    const char *variable;
    // Operations that always run on the CPU, such as "SOFT_MAX". A non-empty list implies `fallback`.
    const char *const *deny;
    // Environment variables to set before a backend is initialized, each as "BACKEND:NAME=VALUE". Each is set once,
    // and never overrides the user's value. As with setenv, no other thread may use the environment during the call.
    const char *const *env_defaults;
    // The plugins to load first. Default: search the default folders, unless the host has already loaded plugins.
    const struct ggml_host_load_options *load;
} ggml_host_ladder_options;

// The ggml core (libggml-base) in use.
typedef struct ggml_host_core_info {
    // The library's sizeof(ggml_host_core_info).
    size_t struct_size;
    // The path of the core's library.
    const char *path;
    // The version that the core reports.
    const char *version;
    // The api_version that the core requires of a plugin.
    int api_version;
    // Why this core was chosen.
    const char *chosen;
} ggml_host_core_info;

// A plugin file that the loader considered, and the outcome.
typedef struct ggml_host_plugin_info {
    // The library's sizeof(ggml_host_plugin_info).
    size_t struct_size;
    // The plugin's path.
    const char *path;
    // The backend family in the file name: "cpu" for libggml-cpu-haswell.so.
    const char *family;
    // The variant in the file name: "haswell" for libggml-cpu-haswell.so. NULL if there is none.
    const char *variant;
    // "loaded", "outranked", "unsupported", "excluded", "incompatible", "broken", "crashed" or "timed-out".
    const char *verdict;
    // True if the file is faulty, rather than merely not needed on this machine.
    bool is_fault;
    // True if the plugin was tested in a child process first.
    bool probed;
    // True if the plugin exports ggml_backend_score and the loader got as far as calling it.
    bool has_score;
    // The result of ggml_backend_score, or 0.
    int score;
    // The plugin's api_version, or 0 if it was not initialized.
    int api_version;
    // The reason for the verdict. NULL if the verdict is "loaded", unless the plugin finds no device.
    const char *reason;
    // How to fix a fault, or NULL.
    const char *advice;
} ggml_host_plugin_info;

// One device.
typedef struct ggml_host_device_info {
    // The library's sizeof(ggml_host_device_info).
    size_t struct_size;
    // The device's handle, which remains valid after the report is freed.
    ggml_backend_dev_t device;
    // The name that the backend gives the device.
    const char *name;
    // A name that is unique within the host: `name`, or one with the variant added, such as "CPU-haswell".
    const char *label;
    // The hardware's name.
    const char *description;
    // "cpu", "gpu", "igpu", "accel" or "meta".
    const char *type;
    // The name of the device's backend.
    const char *backend;
    // The path of the plugin, or NULL for a backend that the application registered.
    const char *plugin;
    // An identifier of the hardware that is the same across backends, or NULL.
    const char *device_id;
    // The label of a higher-ranked device for the same hardware, or NULL.
    const char *same_as;
    // Total memory in bytes, or 0 if the device does not report it.
    size_t memory_total;
    // Free memory in bytes.
    size_t memory_free;
    // True if the device's plugin runs in a child process.
    bool isolated;
} ggml_host_device_info;

// A folder that was searched for plugins.
typedef struct ggml_host_place_info {
    // The library's sizeof(ggml_host_place_info).
    size_t struct_size;
    // The folder's path.
    const char *path;
    // Why the folder was searched.
    const char *source;
    // The number of plugin files found in the folder.
    size_t candidates;
    // Why the folder could not be read, or NULL.
    const char *problem;
} ggml_host_place_info;

// Counts the nodes of one operation that fell back to the CPU for the same reason.
typedef struct ggml_host_fallback_op {
    // The library's sizeof(ggml_host_fallback_op).
    size_t struct_size;
    // The operation's ggml name, such as "ROPE" or "SILU".
    const char *op;
    // A human-readable reason why the nodes did not run on the accelerator.
    const char *reason;
    // The number of nodes.
    uint64_t nodes;
} ggml_host_fallback_op;

// The statistics of a fallback backend since it was created.
typedef struct ggml_host_fallback_report {
    // The library's sizeof(ggml_host_fallback_report).
    size_t struct_size;
    // How many nodes the accelerator computed.
    uint64_t accelerator_nodes;
    // How many nodes the CPU computed.
    uint64_t cpu_nodes;
    // Bytes copied from the accelerator for the CPU's nodes.
    uint64_t bytes_to_cpu;
    // Bytes of the CPU's results copied back to the accelerator.
    uint64_t bytes_to_accelerator;
    // A NULL-terminated list of the operations that ran on the CPU, in the order first seen.
    const struct ggml_host_fallback_op *const *fell_back;
    // A NULL-terminated list of the deny-list entries that have matched no node so far, and so may be misspelt.
    const char *const *unmatched_denials;
    // A summary of this report in a few lines, for a log.
    const char *text;
} ggml_host_fallback_report;

// There is no error.
#define GGML_HOST_ERROR_NONE 0

// An argument, an option or an environment variable is invalid or exceeds a limit.
#define GGML_HOST_ERROR_INVALID 1

// No usable ggml core (libggml-base) was found.
#define GGML_HOST_ERROR_CORE 2

// The requested probe helper, the program that tests plugins in a child process, does not work.
#define GGML_HOST_ERROR_PROBE 3

// No device matches the request, or no backend could be initialized.
#define GGML_HOST_ERROR_NO_DEVICE 4

// An RPC server is unreachable, or unusable.
#define GGML_HOST_ERROR_RPC 5

// The ggml core or the device does not support the request.
#define GGML_HOST_ERROR_UNSUPPORTED 6

// A buffer could not be allocated.
#define GGML_HOST_ERROR_OUT_OF_MEMORY 7

// A backend failed, or threw an exception.
#define GGML_HOST_ERROR_BACKEND 8

// A bug in libggml-host.
#define GGML_HOST_ERROR_INTERNAL 9

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Returns the error's category, or GGML_HOST_ERROR_NONE if `error` is NULL.
//
// # Safety
// `error` must be NULL or an error that has not been freed.
ggml_host_error_kind ggml_host_error_get_kind(const struct ggml_host_error *error);

// Returns a one-line description of the error with control characters escaped, or "" if `error` is NULL. The string is
// valid until the error is freed.
//
// # Safety
// `error` must be NULL or an error that has not been freed.
const char *ggml_host_error_message(const struct ggml_host_error *error);

// Frees an error.
//
// # Safety
// `error` must be NULL or an error from this library, and must not be used afterwards.
void ggml_host_error_free(struct ggml_host_error *error);

// Returns this library's version, as "MAJOR.MINOR.PATCH".
const char *ggml_host_version(void);

// Creates an empty host, independent of the process-wide one. Never returns NULL. Free it with ggml_host_free.
struct ggml_host *ggml_host_new(void);

// Frees a host. Its devices, and the backends and buffers created from them, remain valid.
//
// # Safety
// `host` must be NULL or come from ggml_host_new, and must not be used afterwards.
void ggml_host_free(struct ggml_host *host);

// Finds, probes, ranks and loads plugins. Returns false on failure. A faulty plugin does not fail the call: its
// verdict is recorded in the host's report.
//
// Call it again to load more plugins. After a failure, the plugins that were already loaded stay loaded.
//
// # Safety
// `host` must be NULL or valid. `options` must be NULL or hold struct_size bytes, with valid strings and lists.
// `error` must be NULL or writable.
bool ggml_host_load(struct ggml_host *host,
                    const struct ggml_host_load_options *options,
                    struct ggml_host_error **error);

// Validates and registers a backend that is linked into the program, such as ggml_backend_cpu_reg(). Returns false on
// failure.
//
// # Safety
// `host` must be NULL or valid. `reg` must belong to the process's ggml core and stay valid until the process exits.
// `error` must be NULL or writable.
bool ggml_host_register(struct ggml_host *host, ggml_backend_reg_t reg, struct ggml_host_error **error);

// Initializes and registers a plugin that is linked into the program, given its ggml_backend_init and
// ggml_backend_score functions. `score` may be NULL.
//
// Returns the registry entry, or NULL on failure, which includes a score of 0.
//
// # Safety
// `host` must be NULL or valid. `init` and `score` must follow ggml's plugin interface, and their code must stay
// loaded. `error` must be NULL or writable.
ggml_backend_reg_t ggml_host_register_plugin(struct ggml_host *host,
                                             ggml_backend_reg_t (*init)(void),
                                             int (*score)(void),
                                             struct ggml_host_error **error);

// Removes a backend and its devices from the host's lists. Returns false if the backend was not listed. Objects that
// already use the backend remain valid.
//
// # Safety
// `host` must be NULL or valid.
bool ggml_host_unload(struct ggml_host *host, ggml_backend_reg_t reg);

// Returns the number of devices.
//
// # Safety
// `host` must be NULL or valid.
size_t ggml_host_device_count(const struct ggml_host *host);

// Returns the device at `index`, or NULL past the end. Devices are sorted best first: discrete GPUs, integrated GPUs,
// CPUs, then auxiliary backends such as BLAS.
//
// # Safety
// `host` must be NULL or valid.
ggml_backend_dev_t ggml_host_device_get(const struct ggml_host *host, size_t index);

// Returns the best device that matches `wanted`, ignoring case: "best" or NULL, an index, a type such as "gpu", a
// device's name or id, or a backend's name.
//
// Returns NULL on failure, and the error message then lists the available devices.
//
// # Safety
// `host` must be NULL or valid, `wanted` NULL or a string, and `error` NULL or writable.
ggml_backend_dev_t ggml_host_select(const struct ggml_host *host, const char *wanted, struct ggml_host_error **error);

// Finds every device that matches `wanted`, best first. NULL means "all". Hardware that several backends expose is
// listed only once.
//
// Writes up to `capacity` devices to `devices`, and returns the total number of matches, or 0 on failure.
//
// # Safety
// `host` must be NULL or valid, `wanted` NULL or a string, and `error` NULL or writable. `devices` must be NULL or
// have room for `capacity` entries.
size_t ggml_host_select_all(const struct ggml_host *host,
                            const char *wanted,
                            ggml_backend_dev_t *devices,
                            size_t capacity,
                            struct ggml_host_error **error);

// Initializes a backend on the first device that works: the user's choice, the application's choice, the best
// accelerator, then the CPU.
//
// Returns NULL on failure. Free the backend with ggml_backend_free.
//
// `*summary` receives one line that says which device was chosen and why, or NULL on failure. Free the line with
// ggml_host_string_free. If `summary` is NULL, the line goes to ggml's log instead.
//
// # Safety
// `host` must be NULL or valid. `options` must be NULL or hold struct_size bytes, with valid strings, lists and load
// options. `summary` and `error` must be NULL or writable. If `env_defaults` is set, no other thread may use the
// environment during the call.
ggml_backend_t ggml_host_init_backend(struct ggml_host *host,
                                      const struct ggml_host_ladder_options *options,
                                      char **summary,
                                      struct ggml_host_error **error);

// Frees a string whose ownership this library passed to the caller, such as ggml_host_init_backend's summary.
//
// # Safety
// `string` must be NULL or such a string with its length unchanged, and must not be used afterwards.
void ggml_host_string_free(char *string);

// Returns a report of the host's core, its devices and the plugin verdicts of every load so far. Free it with
// ggml_host_report_free.
//
// # Safety
// `host` must be NULL or valid.
struct ggml_host_report *ggml_host_report_new(const struct ggml_host *host);

// Frees a report.
//
// # Safety
// `report` must be NULL or come from ggml_host_report_new, and must not be used afterwards.
void ggml_host_report_free(struct ggml_host_report *report);

// Returns the ggml core in use, or NULL if none was loaded yet.
//
// # Safety
// `report` must be NULL or a report that has not been freed.
const struct ggml_host_core_info *ggml_host_report_core(const struct ggml_host_report *report);

// Returns the plugin at `index`, or NULL past the end. Plugins are grouped by family, best first.
//
// # Safety
// `report` must be NULL or a report that has not been freed.
const struct ggml_host_plugin_info *ggml_host_report_plugin(const struct ggml_host_report *report, size_t index);

// Returns the device at `index`, or NULL past the end. Devices are sorted best first.
//
// # Safety
// `report` must be NULL or a report that has not been freed.
const struct ggml_host_device_info *ggml_host_report_device(const struct ggml_host_report *report, size_t index);

// Returns the searched folder at `index`, or NULL past the end.
//
// # Safety
// `report` must be NULL or a report that has not been freed.
const struct ggml_host_place_info *ggml_host_report_place(const struct ggml_host_report *report, size_t index);

// Returns the warning at `index`, or NULL past the end. Warnings concern the load as a whole, such as a missing probe
// helper.
//
// # Safety
// `report` must be NULL or a report that has not been freed.
const char *ggml_host_report_warning(const struct ggml_host_report *report, size_t index);

// Returns the report as the JSON that `ggml-host doctor --json` prints.
//
// # Safety
// `report` must be NULL or a report that has not been freed.
const char *ggml_host_report_json(const struct ggml_host_report *report);

// Creates a backend that runs supported operations on `accelerator` and all others on `cpu`, copying tensors between
// the two as needed.
//
// Use it for graphs that are allocated with ggml_gallocr and run without a scheduler. Allocate every tensor from the
// new backend's ggml_backend_get_default_buffer_type. The operations listed in `deny`, such as "SOFT_MAX", always run
// on the CPU. If `n_threads` is 0, the CPU uses four threads, or the number of CPUs available to the process if that
// is fewer.
//
// Returns NULL on failure. Free the backend with ggml_backend_free.
//
// # Safety
// Each device must be NULL, which is an error, or a device of the process's ggml core. `deny` must be NULL or a
// NULL-terminated list of strings. `error` must be NULL or writable.
ggml_backend_t ggml_host_init_fallback(ggml_backend_dev_t accelerator,
                                       ggml_backend_dev_t cpu,
                                       const char *const *deny,
                                       int n_threads,
                                       struct ggml_host_error **error);

// Returns a snapshot of a fallback backend's statistics, or NULL if `backend` is any other kind of backend. Free the
// report with ggml_host_fallback_report_free.
struct ggml_host_fallback_report *ggml_host_fallback_report_new(ggml_backend_t backend);

// Frees a fallback report, including its lists and strings.
//
// # Safety
// `report` must be NULL or come from ggml_host_fallback_report_new, and must not be used afterwards.
void ggml_host_fallback_report_free(struct ggml_host_fallback_report *report);

// Allocates a buffer on `backend` for all unallocated tensors of a no_alloc context, and marks it as holding weights.
//
// Returns NULL on failure, which includes a context with nothing to allocate. Free the buffer with
// ggml_backend_buffer_free.
//
// # Safety
// `context` and `backend` must each be NULL, which is an error, or a valid object of the process's ggml core. No other
// thread may use the context during the call. `error` must be NULL or writable.
ggml_backend_buffer_t ggml_host_alloc_weights(struct ggml_context *context,
                                              ggml_backend_t backend,
                                              struct ggml_host_error **error);

// Makes a graph's node names unique, by appending "#" and a number to each name that an input or an earlier node
// already has.
//
// Returns the number of nodes renamed, or -1 on failure.
//
// # Safety
// `graph` must be NULL, which is an error, or a valid graph of the process's ggml core that no other thread is using.
// `error` must be NULL or writable.
int ggml_host_make_names_unique(struct ggml_cgraph *graph, struct ggml_host_error **error);

// Returns the first of BF16, F16 and F32 that the device supports for matmul weights, as an enum ggml_type, or
// GGML_HOST_TYPE_NONE.
//
// # Safety
// `device` must be NULL, which is an error, or a device of the process's ggml core. `error` must be NULL or writable.
int ggml_host_best_weight_type(ggml_backend_dev_t device, struct ggml_host_error **error);

// Returns the first of F16, BF16 and F32 that the device supports for the KV cache in flash attention with this head
// size, as an enum ggml_type.
//
// If the result is GGML_HOST_TYPE_NONE, build attention from matmuls instead.
//
// # Safety
// `device` must be NULL, which is an error, or a device of the process's ggml core. `error` must be NULL or writable.
int ggml_host_flash_attention_type(ggml_backend_dev_t device, size_t head_size, struct ggml_host_error **error);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GGML_HOST_H */
