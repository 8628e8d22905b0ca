// Loads a single plugin file with ggml_backend_load, then calls ggml_host_init_backend.

#include <ggml-backend.h>
#include <ggml-host.h>

#include <stdio.h>

int main(int count, char **arguments) {
    if (!ggml_backend_load(arguments[1])) return 2;
    ggml_backend_t backend = ggml_host_init_backend(NULL, NULL, NULL, NULL);
    return !backend || puts(ggml_backend_name(backend)) < 0;
}
