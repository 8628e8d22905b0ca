// Loads the backends as most applications do, and prints the devices.

#include <ggml-backend.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

// Imported by the test plugins that depend on a symbol of the application.
void exported_by_the_program(void) {}

// With arguments, it loads only those files.
int main(int argc, char **argv) {
    // The stock loader never forks, and a real handler may deadlock, as OpenBLAS's does.
    pthread_atfork(abort, NULL, NULL);
    // This text stays in stdout's buffer during the load. A forked probe must not flush a second copy of it.
    printf("devices:");
    if (argc == 1) ggml_backend_load_all();
    for (int i = 1; i < argc; i++) ggml_backend_load(argv[i]);
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) printf(" %s", ggml_backend_dev_name(ggml_backend_dev_get(i)));
    return 0;
}
