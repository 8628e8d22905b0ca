// Threads race to be the first to use our registry, while ggml's stock registry already holds a CPU backend. Each
// prints its device count.
//
//   threads STOCK_REGISTRY STOCK_CPU RUST_CPU      RUST_CPU calls the registry while it initializes

#include <ggml-backend.h>
#include <ggml-host.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define THREADS 8

static void *use(void *plugin) {
    if (plugin) {
        ggml_host *own = ggml_host_new();
        ggml_host_load_options load = {.struct_size = sizeof load, .no_probe = true, .no_default_places = true};
        load.plugins = (const char *[]){plugin, NULL};
        if (!ggml_host_load(own, &load, NULL) || ggml_host_device_count(own) != 1) exit(1);
        ggml_host_free(own);
    } else {
        ggml_backend_load_all();
    }
    printf("%zu ", ggml_backend_dev_count());
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    ggml_backend_reg_t (*stock_load)(const char *);
    *(void **)&stock_load = dlsym(dlopen(argv[1], RTLD_NOW), "ggml_backend_load");
    if (!stock_load(argv[2])) return 1;

    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, use, i % 2 ? NULL : argv[3]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    return 0;
}
