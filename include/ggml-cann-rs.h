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

// The backend's registry entry, or NULL when the runtime cannot be started. It is never freed.
ggml_backend_reg_t ggml_backend_cann_reg(void);

// A new stream on a device, or NULL on failure. Free it with `ggml_backend_free`.
ggml_backend_t ggml_backend_cann_init(int32_t device);

// Whether a stream is one of this backend's.
//
// # Safety
// `backend` is NULL or live.
bool ggml_backend_is_cann(ggml_backend_t backend);

// The buffer type of a device's memory, or NULL when there is no such device. It is never freed.
ggml_backend_buffer_type_t ggml_backend_cann_buffer_type(int32_t device);

// The buffer type of pinned system memory, or NULL when there is no device. It is never freed.
// With `GGML_CANN_NO_PINNED` it is that of ordinary system memory.
ggml_backend_buffer_type_t ggml_backend_cann_host_buffer_type(void);

// How many NPUs there are: 0 without the runtime.
int32_t ggml_backend_cann_get_device_count(void);

// Writes a device's description, cut to fit and terminated. It is empty when there is no such device.
//
// # Safety
// `description` is NULL, or has room for `description_size` bytes.
void ggml_backend_cann_get_device_description(int32_t device, char *description, size_t description_size);

// Writes a device's free and total memory in bytes: zeros on failure.
//
// # Safety
// Each pointer is NULL or writable.
void ggml_backend_cann_get_device_memory(int32_t device, size_t *free, size_t *total);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GGML_CANN_RS_H */
