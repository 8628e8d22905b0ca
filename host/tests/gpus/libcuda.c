// Stands in for NVIDIA's libcuda.so.1. The variables STATUS and VERSION give its answers, and CRASH makes it die.

#include <stdlib.h>

static int number(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

int cuInit(unsigned flags) {
    if (number("CRASH")) abort();
    return number("STATUS");
}

int cuDriverGetVersion(int *version) {
    *version = number("VERSION");
    return 0;
}

int cuGetErrorName(int status, const char **name) {
    *name = status == 803 ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : NULL;
    return *name == NULL;
}
