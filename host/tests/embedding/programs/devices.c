// Loads the backends as most applications do, and prints the devices.

#include <ggml-backend.h>

#include <stdio.h>

// For a plugin that counts on its application's symbols.
void exported_by_the_program(void) {}

int main(void) {
    // It stays in the buffer during the load, and no copy of this process may write it out.
    printf("devices:");
    ggml_backend_load_all();
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) printf(" %s", ggml_backend_dev_name(ggml_backend_dev_get(i)));
    return 0;
}
