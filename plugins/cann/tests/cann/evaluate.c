// Runs a model with libllama, and prints a line of logits or embeddings for each token.
//
//     evaluate MODEL logits|embeddings flash|plain
//
// The first tokens form one batch. For logits, the rest follow one at a time, as in generation.

#include <llama.h>
#include <stdio.h>
#include <string.h>

enum { PROMPT = 40, GENERATED = 6 };

static int evaluate(struct llama_context *context, int first, int count, bool embeddings) {
    const struct llama_model *model = llama_get_model(context);
    int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    struct llama_batch batch = llama_batch_init(count, 0, 1);
    batch.n_tokens = count;
    for (int i = 0; i < count; i++) {
        batch.token[i] = (first + i) * 37 % vocabulary;
        batch.pos[i] = first + i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = true;
    }
    int status = embeddings ? llama_encode(context, batch) : llama_decode(context, batch);
    for (int i = 0; i < count && status == 0; i++) {
        const float *values = embeddings ? llama_get_embeddings_ith(context, i) : llama_get_logits_ith(context, i);
        int length = embeddings ? llama_model_n_embd(model) : vocabulary;
        for (int j = 0; j < length; j++) printf("%g%c", values[j], j + 1 < length ? ' ' : '\n');
    }
    llama_batch_free(batch);
    return status;
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    ggml_backend_load_all();
    struct llama_model *model = llama_model_load_from_file(arguments[1], llama_model_default_params());
    if (!model) return 1;

    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = settings.n_batch = settings.n_ubatch = 256;
    settings.n_threads = settings.n_threads_batch = 1;
    settings.embeddings = strcmp(arguments[2], "embeddings") == 0;
    settings.pooling_type = LLAMA_POOLING_TYPE_NONE;
    if (strcmp(arguments[3], "plain") == 0) settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, settings);
    if (!context) return 1;

    int status = evaluate(context, 0, PROMPT, settings.embeddings);
    for (int i = 0; i < GENERATED && status == 0 && !settings.embeddings; i++) {
        status = evaluate(context, PROMPT + i, 1, false);
    }
    llama_free(context);
    llama_model_free(model);
    return status != 0;
}
