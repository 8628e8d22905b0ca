// ggml's public CANN functions, as libggml-cann-rs.so exports them. Use it in place of ggml-cann.h.
//
// The library does not link ggml: the program must link or load libggml-base itself.

#ifndef GGML_CANN_RS_H
#define GGML_CANN_RS_H

// Generated from plugins/cann/src/exports.rs by `cargo run -p ggml-headers`. Do not edit.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include "ggml-backend.h"

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Returns the backend's registry entry, or NULL if the CANN runtime cannot be started. The entry is never freed.
ggml_backend_reg_t ggml_backend_cann_reg(void);

// Creates a backend instance on a device, or returns NULL on failure. Free it with `ggml_backend_free`.
ggml_backend_t ggml_backend_cann_init(int32_t device);

// Returns whether `backend` is an instance of this CANN backend.
//
// # Safety
// `backend` must be NULL, or a backend instance that has not been freed.
bool ggml_backend_is_cann(ggml_backend_t backend);

// Returns the buffer type for a device's memory, or NULL if there is no such device. It is never freed.
ggml_backend_buffer_type_t ggml_backend_cann_buffer_type(int32_t device);

// Returns the buffer type for pinned host memory, or NULL if there is no device. It is never freed.
// With `GGML_CANN_NO_PINNED`, returns the ordinary CPU buffer type instead.
ggml_backend_buffer_type_t ggml_backend_cann_host_buffer_type(void);

// Returns the number of NPUs, or 0 if the CANN runtime is not available.
int32_t ggml_backend_cann_get_device_count(void);

// Writes a device's description as a NUL-terminated string, truncated to fit. Writes an empty string if there is no
// such device.
//
// # Safety
// `description` must be NULL, or writable for `description_size` bytes.
void ggml_backend_cann_get_device_description(int32_t device, char *description, size_t description_size);

// Writes a device's free and total memory in bytes, or zeros on failure.
//
// # Safety
// `free` and `total` must each be NULL or point to a writable `size_t`.
void ggml_backend_cann_get_device_memory(int32_t device, size_t *free, size_t *total);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GGML_CANN_RS_H */
