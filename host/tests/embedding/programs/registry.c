// Calls all 16 of ggml's registry functions and prints the results, which must match between the stock registry and
// ours.
//
//   registry FOLDER PLUGIN      FOLDER holds a CPU plugin, and PLUGIN is a fake GPU with two devices

#include <ggml-backend.h>

#include <stdio.h>

// Older releases declare these in their private header.
void ggml_backend_register(ggml_backend_reg_t reg);
void ggml_backend_device_register(ggml_backend_dev_t device);

static const char *reg_name(ggml_backend_reg_t reg) { return reg ? ggml_backend_reg_name(reg) : "none"; }
static const char *dev_name(ggml_backend_dev_t device) { return device ? ggml_backend_dev_name(device) : "none"; }

static void print_stream(ggml_backend_t stream) {
    printf(" %s", stream ? dev_name(ggml_backend_get_device(stream)) : "none");
    ggml_backend_free(stream);
}

static void show(const char *step) {
    printf("%s: backends", step);
    for (size_t i = 0; i < ggml_backend_reg_count(); i++) printf(" %s", reg_name(ggml_backend_reg_get(i)));
    printf("; devices");
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) printf(" %s", dev_name(ggml_backend_dev_get(i)));
    printf("; named %s %s", reg_name(ggml_backend_reg_by_name("fAKE")), dev_name(ggml_backend_dev_by_name("fake1")));
    printf(" %s; typed", dev_name(ggml_backend_dev_by_name("gpu")));
    for (int type = 0; type < 4; type++) printf(" %s", dev_name(ggml_backend_dev_by_type(type)));
    printf("; streams");
    print_stream(ggml_backend_init_best());
    print_stream(ggml_backend_init_by_name("FAKE1", "params"));
    print_stream(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL));
    printf("\n");
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    show("empty");
    ggml_backend_load_all_from_path("/no such folder");
    ggml_backend_register(NULL);
    printf("missing: %s\n", reg_name(ggml_backend_load("/no such folder/libggml-x.so")));
    show("still empty");
    ggml_backend_load_all_from_path(argv[1]);
    show("searched");
    ggml_backend_reg_t fake = ggml_backend_load(argv[2]);
    printf("loaded: %s\n", reg_name(fake));
    show("loaded");
    ggml_backend_unload(fake);
    show("unloaded");
    ggml_backend_device_register(ggml_backend_reg_dev_get(fake, 1));
    show("one device");
    ggml_backend_unload(ggml_backend_reg_by_name("CPU"));
    show("no CPU");
    ggml_backend_load_all();
    show("searched again");
    return 0;
}
