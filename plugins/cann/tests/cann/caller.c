// Calls ggml's public CANN functions. The test picks the header with -include.

#include <assert.h>
#include <stdio.h>

int main(void) {
    int32_t count = ggml_backend_cann_get_device_count();
    printf("%d devices\n", count);

    char description[12] = "unchanged";
    size_t free_bytes = 1, total_bytes = 1;
    int32_t missing[] = {-1, count};
    for (int i = 0; i < 2; i++) {
        assert(!ggml_backend_cann_init(missing[i]) && !ggml_backend_cann_buffer_type(missing[i]));
        ggml_backend_cann_get_device_description(missing[i], description, sizeof description);
        ggml_backend_cann_get_device_memory(missing[i], &free_bytes, &total_bytes);
        assert(!description[0] && !free_bytes && !total_bytes);
    }
    // Calling a function of libggml-base also stops the linker from dropping that library.
    assert(!ggml_backend_is_cann(NULL) && ggml_backend_cpu_buffer_type());
    if (count == 0) {
        assert(!ggml_backend_cann_reg() && !ggml_backend_cann_host_buffer_type());
        return 0;
    }

    ggml_backend_reg_t reg = ggml_backend_cann_reg();
    ggml_backend_t backend = ggml_backend_cann_init(1);
    assert(ggml_backend_is_cann(backend) && ggml_backend_get_device(backend) == ggml_backend_reg_dev_get(reg, 1));
    ggml_backend_cann_get_device_description(1, NULL, 0);
    ggml_backend_cann_get_device_description(1, description, sizeof description);
    ggml_backend_cann_get_device_memory(1, NULL, &total_bytes);
    printf("%s %s %s %s %s %zu\n", ggml_backend_reg_name(reg), ggml_backend_name(backend),
           ggml_backend_buft_name(ggml_backend_cann_buffer_type(1)),
           ggml_backend_buft_name(ggml_backend_cann_host_buffer_type()), description, total_bytes);
    ggml_backend_free(backend);
    return 0;
}
