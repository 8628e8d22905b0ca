// Prints the embedding of a short prompt's last token, one value on each line. The argument is a model.
#include <stdio.h>

#include "llama.h"

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    ggml_backend_load_all();
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) return 1;

    struct llama_context_params settings = llama_context_default_params();
    settings.embeddings = true;
    settings.n_ctx = settings.n_batch = settings.n_ubatch = 64;
    settings.n_threads = settings.n_threads_batch = 1;
    struct llama_context *context = llama_init_from_model(model, settings);
    llama_token prompt[] = {504, 3575, 282, 4649};
    if (!context || llama_decode(context, llama_batch_get_one(prompt, sizeof prompt / sizeof *prompt))) return 1;

    const float *embedding = llama_get_embeddings_ith(context, -1);
    for (int index = 0; index < llama_model_n_embd(model); index++) printf("%g\n", embedding[index]);
    llama_free(context);
    llama_model_free(model);
    return 0;
}
