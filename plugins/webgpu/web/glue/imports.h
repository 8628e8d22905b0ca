// What the module asks of the worker. imports.js passes each call on to the `Host` of src/worker/module.d.ts.
#pragma once

#include <cstddef>

extern "C" {
void host_log(int level, const char * text, size_t size);
// The size of one file of the model, counting from 0. JavaScript's numbers hold offsets beyond 32 bits exactly.
double host_file_size(int part);
// Suspends the module until the bytes are there. Returns how many were read, or -1.
int host_file_read(int part, double offset, char * destination, size_t size);
}
