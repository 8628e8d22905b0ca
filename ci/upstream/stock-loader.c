// Loads backends with ggml's stock loader, as an application does. The baseline for the loader's tests and benchmark.

#include <stddef.h>

void ggml_backend_load_all_from_path(const char *folder);
size_t ggml_backend_dev_count(void);

int main(int count, char **arguments) {
    ggml_backend_load_all_from_path(count > 1 ? arguments[1] : NULL);
    return ggml_backend_dev_count() == 0;
}
