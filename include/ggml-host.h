// libggml-host: loads, checks and ranks ggml backend plugins, and brings up the best backend in one call.
//
//     ggml_backend_t backend = ggml_host_init_backend(NULL, NULL, NULL, NULL);
//
// What it hands out are ggml's own objects, for the application's own ggml calls. In all functions:
//
// - A struct starts with its size, so that later releases can add fields. Zero it, then set struct_size. A field that
//   is zero has its default, and so has every field when the pointer to the struct is NULL.
// - A list is an array that ends with NULL. A list that is NULL is empty. Strings and lists are copied.
// - `error` may be NULL, and a failure then goes to ggml's log. Otherwise *error becomes NULL, or on failure an error
//   for ggml_host_error_free.
// - Every function that frees takes NULL. Devices and registry entries live as long as the process.
// - Any thread may call any function. No C++ exception leaves one.

#ifndef GGML_HOST_H
#define GGML_HOST_H

// Generated from host/c-library by `cargo run -p ggml-headers`. Do not edit.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// As in ggml-backend.h, which may come before this header, after it or not at all.
struct ggml_cgraph;
struct ggml_context;
typedef struct ggml_backend *ggml_backend_t;
typedef struct ggml_backend_buffer *ggml_backend_buffer_t;
typedef struct ggml_backend_device *ggml_backend_dev_t;
typedef struct ggml_backend_reg *ggml_backend_reg_t;

// In place of an enum ggml_type: the device takes none of the types, or the call failed.
#define GGML_HOST_TYPE_NONE -1

// Loaded backends and their devices. Wherever a function takes one, NULL means the process's own: the one behind
// ggml_backend_dev_count and the rest of ggml's registry functions, which this library also exports.
typedef struct ggml_host ggml_host;

// Why a call failed.
typedef struct ggml_host_error ggml_host_error;

// What a host knew at one moment. All that is read from it lives as long as it does.
//
// Its text is as the plugins gave it, so it may hold control characters. Only the JSON is escaped.
typedef struct ggml_host_report ggml_host_report;

// What kind of failure an error is. Later releases may add kinds.
typedef int ggml_host_error_kind;

// What to load: the options of the ggml-host command. One that is left zero comes from its GGML_HOST_* variable.
typedef struct ggml_host_load_options {
    // sizeof(ggml_host_load_options)
    size_t struct_size;
    // Folders to search in place of the default places.
    const char *const *paths;
    // Files to load as well, outside the ranking.
    const char *const *plugins;
    // Globs of files to drop before any of their code runs, such as "*vulkan*".
    const char *const *exclude;
    // Globs of variants that win whatever their score, such as "haswell".
    const char *const *prefer;
    // Devices without which the load fails: anything that ggml_host_select takes.
    const char *const *require;
    // RPC servers whose devices to add, each as "HOST:PORT".
    const char *const *rpc;
    // The core, for a process that has none yet. Default: the one that the plugins belong to, else the bundled one.
    const char *core;
    // The ggml-host command to probe with. Default: the one near this library, else the one on PATH.
    const char *probe_helper;
    // Runs plugins in this process at once, unproved.
    bool no_probe;
    // Searches no folder but the paths.
    bool no_default_places;
    // Loads every variant that can run, side by side.
    bool all_variants;
    // Reads neither GGML_BACKEND_PATH nor the variables of these options.
    bool ignore_environment;
    // How long one plugin's probe, or reaching one RPC server, may take. Default: 30.
    double timeout_seconds;
} ggml_host_load_options;

// How ggml_host_init_backend chooses.
typedef struct ggml_host_ladder_options {
    // sizeof(ggml_host_ladder_options)
    size_t struct_size;
    // How many threads the CPU computes with, up to 512. Default: as many as the process can run at once.
    int n_threads;
    // Fails, in place of going down a rung, when `device` is missing or does not start. The user's variable can then
    // pick only among the devices that `device` means. Without `device`, the one that the variable names is required.
    bool required;
    // Gives an accelerator the CPU for what it does not support: see ggml_host_init_fallback.
    bool fallback;
    // A device to try before the best one: anything that ggml_host_select takes.
    const char *device;
    // The variable with which the user picks a device. Default: "GGML_HOST_DEVICE".
    const char *variable;
    // Operations that always go to the CPU, such as "SOFT_MAX". Any entry turns the fallback on.
    const char *const *deny;
    // Variables to set before a backend starts, once and never over the user's own, each as "BACKEND:NAME=VALUE".
    // As with setenv, no other thread may use the environment meanwhile.
    const char *const *env_defaults;
    // What to load first. Default: the default places, unless the host has loaded before.
    const struct ggml_host_load_options *load;
} ggml_host_ladder_options;

// The ggml core in use.
typedef struct ggml_host_core_info {
    // The library's sizeof(ggml_host_core_info).
    size_t struct_size;
    // Its file.
    const char *path;
    // What it calls itself.
    const char *version;
    // The api_version that it demands of a plugin.
    int api_version;
    // Why this one.
    const char *chosen;
} ggml_host_core_info;

// One candidate file and its verdict.
typedef struct ggml_host_plugin_info {
    // The library's sizeof(ggml_host_plugin_info).
    size_t struct_size;
    // The file.
    const char *path;
    // "cpu" for libggml-cpu-haswell.so.
    const char *family;
    // "haswell" for libggml-cpu-haswell.so, or NULL.
    const char *variant;
    // "loaded", "outranked", "unsupported", "excluded", "incompatible", "broken", "crashed" or "timed-out".
    const char *verdict;
    // Whether something is wrong with the file, as opposed to its not being needed here.
    bool is_fault;
    // Whether it ran in a child process first.
    bool probed;
    // Whether it has a score and got that far.
    bool has_score;
    // Its score, or 0.
    int score;
    // Its api_version, or 0 if it was not started.
    int api_version;
    // The cause, for every verdict but "loaded", where it is NULL.
    const char *reason;
    // What to do about a fault, or NULL.
    const char *advice;
} ggml_host_plugin_info;

// One device.
typedef struct ggml_host_device_info {
    // The library's sizeof(ggml_host_device_info).
    size_t struct_size;
    // The device itself, which outlives the report.
    ggml_backend_dev_t device;
    // What its backend calls it.
    const char *name;
    // A name that no other device of this host has: its own, or one such as "CPU-haswell".
    const char *label;
    // The hardware's name.
    const char *description;
    // "cpu", "gpu", "igpu", "accel" or "meta".
    const char *type;
    // Its backend's name.
    const char *backend;
    // Its plugin's file, or NULL for one that was registered.
    const char *plugin;
    // What identifies the hardware across backends, or NULL.
    const char *device_id;
    // The label of a better device that is the same hardware, or NULL.
    const char *same_as;
    // Its memory in bytes, or 0 when it does not say.
    size_t memory_total;
    // How much of that is free.
    size_t memory_free;
} ggml_host_device_info;

// One folder that was searched.
typedef struct ggml_host_place_info {
    // The library's sizeof(ggml_host_place_info).
    size_t struct_size;
    // The folder.
    const char *path;
    // Why it was searched.
    const char *source;
    // How many candidates it holds.
    size_t candidates;
    // Why it could not be read, or NULL.
    const char *problem;
} ggml_host_place_info;

// The nodes of one operation that went to the CPU for one reason.
typedef struct ggml_host_fallback_op {
    // The library's sizeof(ggml_host_fallback_op).
    size_t struct_size;
    // ggml's name for it, such as "ROPE" or "SILU".
    const char *op;
    // Why the accelerator did not get them, for people.
    const char *reason;
    // How many there were.
    uint64_t nodes;
} ggml_host_fallback_op;

// What a fallback backend has done since it was made.
typedef struct ggml_host_fallback_report {
    // The library's sizeof(ggml_host_fallback_report).
    size_t struct_size;
    // How many nodes the accelerator computed.
    uint64_t accelerator_nodes;
    // How many nodes the CPU computed.
    uint64_t cpu_nodes;
    // Bytes copied from the accelerator for the CPU's nodes.
    uint64_t bytes_to_cpu;
    // Bytes of the CPU's results copied back.
    uint64_t bytes_to_accelerator;
    // What the CPU computed, in the order first seen.
    const struct ggml_host_fallback_op *const *fell_back;
    // Names on the deny list that no node has had. They may be misspelt.
    const char *const *unmatched_denials;
    // All of it in a few lines, for a log.
    const char *text;
} ggml_host_fallback_report;

// There is no error.
#define GGML_HOST_ERROR_NONE 0

// An argument, an option or an environment variable is wrong, or past a limit.
#define GGML_HOST_ERROR_INVALID 1

// There is no usable ggml core.
#define GGML_HOST_ERROR_CORE 2

// The probe helper that was asked for does not work.
#define GGML_HOST_ERROR_PROBE 3

// No device matches, or none starts.
#define GGML_HOST_ERROR_NO_DEVICE 4

// An RPC server is unreachable, or unusable.
#define GGML_HOST_ERROR_RPC 5

// The core or the device does not offer what was asked for.
#define GGML_HOST_ERROR_UNSUPPORTED 6

// A buffer could not be allocated.
#define GGML_HOST_ERROR_OUT_OF_MEMORY 7

// A backend failed, or threw an exception.
#define GGML_HOST_ERROR_BACKEND 8

// A fault in this library.
#define GGML_HOST_ERROR_INTERNAL 9

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// An error's kind. GGML_HOST_ERROR_NONE for NULL.
ggml_host_error_kind ggml_host_error_get_kind(const struct ggml_host_error *error);

// One line that names the cause, safe to print. It lives as long as the error. Empty for NULL.
const char *ggml_host_error_message(const struct ggml_host_error *error);

// Frees an error.
void ggml_host_error_free(struct ggml_host_error *error);

// This library's version, such as "0.1.0".
const char *ggml_host_version(void);

// A host with nothing in it, apart from the process's own. Never NULL.
struct ggml_host *ggml_host_new(void);

// Frees a host from ggml_host_new. Its devices, and all that was made from them, go on working.
void ggml_host_free(struct ggml_host *host);

// Finds, probes, ranks and loads plugins. A faulty plugin is a verdict in the report, and no failure.
//
// It can be called again to load more. After a failure, what was loaded stays.
bool ggml_host_load(struct ggml_host *host,
                    const struct ggml_host_load_options *options,
                    struct ggml_host_error **error);

// Checks and registers a backend that is linked into the program, such as ggml_backend_cpu_reg().
bool ggml_host_register(struct ggml_host *host, ggml_backend_reg_t reg, struct ggml_host_error **error);

// Starts and registers a plugin that is linked into the program, by its ggml_backend_init and ggml_backend_score.
//
// The score may be NULL. Returns the registry entry, or NULL on failure, which includes a score of 0.
ggml_backend_reg_t ggml_host_register_plugin(struct ggml_host *host,
                                             ggml_backend_reg_t (*init)(void),
                                             int (*score)(void),
                                             struct ggml_host_error **error);

// Removes a backend and its devices from the lists, and says whether it was there. What uses it goes on working.
bool ggml_host_unload(struct ggml_host *host, ggml_backend_reg_t reg);

// How many devices there are.
size_t ggml_host_device_count(const struct ggml_host *host);

// A device, best first: discrete GPUs, integrated GPUs, CPUs, then helpers such as BLAS. NULL past the end.
ggml_backend_dev_t ggml_host_device_get(const struct ggml_host *host, size_t index);

// The best device that `wanted` means: "best" or NULL, an index, a type such as "gpu", a device's name or id, or a
// backend's name, in any letter case. NULL on failure, whose message lists the devices.
ggml_backend_dev_t ggml_host_select(const struct ggml_host *host, const char *wanted, struct ggml_host_error **error);

// Every device that `wanted` means, best first, with hardware that several backends see only once. NULL means "all".
//
// Writes up to `capacity` of them, and returns how many there are: 0 on failure.
size_t ggml_host_select_all(const struct ggml_host *host,
                            const char *wanted,
                            ggml_backend_dev_t *devices,
                            size_t capacity,
                            struct ggml_host_error **error);

// Brings up a backend: the user's choice, else the application's, else the best accelerator, else the CPU.
//
// Free it with ggml_backend_free. NULL on failure. Unless `summary` is NULL, it gets one line that says which device
// and why, for ggml_host_string_free, or NULL on failure. Otherwise that line goes to ggml's log.
ggml_backend_t ggml_host_init_backend(struct ggml_host *host,
                                      const struct ggml_host_ladder_options *options,
                                      char **summary,
                                      struct ggml_host_error **error);

// Frees a string that this library gave away.
void ggml_host_string_free(char *string);

// The core, the devices and the verdicts of every load so far.
struct ggml_host_report *ggml_host_report_new(const struct ggml_host *host);

// Frees a report.
void ggml_host_report_free(struct ggml_host_report *report);

// The core, or NULL while there is none.
const struct ggml_host_core_info *ggml_host_report_core(const struct ggml_host_report *report);

// A candidate, by family and best first. NULL past the end.
const struct ggml_host_plugin_info *ggml_host_report_plugin(const struct ggml_host_report *report, size_t index);

// A device, best first. NULL past the end.
const struct ggml_host_device_info *ggml_host_report_device(const struct ggml_host_report *report, size_t index);

// A folder that was searched. NULL past the end.
const struct ggml_host_place_info *ggml_host_report_place(const struct ggml_host_report *report, size_t index);

// What is amiss with the load as a whole, such as a missing probe helper. NULL past the end.
const char *ggml_host_report_warning(const struct ggml_host_report *report, size_t index);

// The JSON that `ggml-host doctor --json` prints.
const char *ggml_host_report_json(const struct ggml_host_report *report);

// A backend that computes on `accelerator` what that supports, and the rest on `cpu`, with the copies.
//
// It is for graphs that ggml_gallocr places, with no scheduler: allocate every tensor from its
// ggml_backend_get_default_buffer_type. The operations in `deny`, such as "SOFT_MAX", always go to the CPU. With
// `n_threads` 0 the CPU has four threads, or as many as the process may run at once if that is fewer. Free it with
// ggml_backend_free. NULL on failure.
ggml_backend_t ggml_host_init_fallback(ggml_backend_dev_t accelerator,
                                       ggml_backend_dev_t cpu,
                                       const char *const *deny,
                                       int n_threads,
                                       struct ggml_host_error **error);

// What fell back so far, for ggml_host_fallback_report_free. NULL if the backend is not a fallback backend.
struct ggml_host_fallback_report *ggml_host_fallback_report_new(ggml_backend_t backend);

// Frees a fallback report, with all that it points to.
void ggml_host_fallback_report_free(struct ggml_host_fallback_report *report);

// Gives the backend's memory to every tensor of a no_alloc context that has none, and tags it as weights.
//
// Free it with ggml_backend_buffer_free. NULL on failure, which includes a context with nothing to allocate.
ggml_backend_buffer_t ggml_host_alloc_weights(struct ggml_context *context,
                                              ggml_backend_t backend,
                                              struct ggml_host_error **error);

// Appends "#" and a number to each node's name that an input or an earlier node has too.
//
// Returns how many were renamed, or -1 on failure.
int ggml_host_make_names_unique(struct ggml_cgraph *graph, struct ggml_host_error **error);

// The first of BF16, F16 and F32 in which a device can multiply by a matrix of weights, as an enum ggml_type.
int ggml_host_best_weight_type(ggml_backend_dev_t device, struct ggml_host_error **error);

// The first of F16, BF16 and F32 that a device takes for the keys and values of flash attention, as an enum ggml_type.
//
// With GGML_HOST_TYPE_NONE, attention has to be built from matrix products.
int ggml_host_flash_attention_type(ggml_backend_dev_t device, size_t head_size, struct ggml_host_error **error);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GGML_HOST_H */
