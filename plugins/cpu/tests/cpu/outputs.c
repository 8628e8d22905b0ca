// Prints a model's logits, or its embeddings if it is BERT, one value on each line: for two prompts in one batch, then
// for a token of each sequence at a time, and then for one sequence alone.
//
//   outputs MODEL on      with flash attention, an F16 KV cache, and snapshots of a recurrent state
//   outputs MODEL off     with none of these
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "llama.h"

// A prompt spans two tiles of the kernels that divide up the tokens.
enum { SEQUENCES = 2, PROMPT = 70, STEPS = 3 };

static struct llama_context *context;
static bool embeds;
static int width;

static bool decode(int sequences, int first, int tokens) {
    struct llama_batch batch = llama_batch_init(sequences * tokens, 0, 1);
    for (int sequence = 0; sequence < sequences; sequence++) {
        for (int position = first; position < first + tokens; position++) {
            int at = batch.n_tokens++;
            batch.token[at] = (position * position + 101 * sequence) % 283;
            batch.pos[at] = position;
            batch.n_seq_id[at] = 1;
            batch.seq_id[at][0] = sequence;
            batch.logits[at] = true;
        }
    }
    bool succeeded = llama_decode(context, batch) == 0;
    for (int at = 0; succeeded && at < (embeds ? sequences : batch.n_tokens); at++) {
        const float *values = embeds ? llama_get_embeddings_seq(context, at) : llama_get_logits_ith(context, at);
        for (int index = 0; index < width; index++) printf("%.9g\n", values[index]);
    }
    llama_batch_free(batch);
    return succeeded;
}

// Reloads an MoE model so that each token uses every expert. Rounding to an F16 cache magnifies a last-bit difference
// enough to decide a near tie between two experts, and then two correct backends disagree about that token.
static struct llama_model *with_all_experts(struct llama_model *model, const char *path, const char *architecture) {
    char key[64], count[16];
    snprintf(key, sizeof key, "%s.expert_count", architecture);
    if (llama_model_meta_val_str(model, key, count, sizeof count) < 0) return model;
    llama_model_free(model);

    struct llama_model_kv_override overrides[2] = {{.tag = LLAMA_KV_OVERRIDE_TYPE_INT, .val_i64 = atoi(count)}};
    snprintf(overrides[0].key, sizeof overrides[0].key, "%s.expert_used_count", architecture);
    struct llama_model_params settings = llama_model_default_params();
    settings.kv_overrides = overrides;
    return llama_model_load_from_file(path, settings);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    bool is_on = strcmp(argv[2], "on") == 0;
    ggml_backend_load_all();
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) return 1;
    char architecture[32] = "";
    llama_model_meta_val_str(model, "general.architecture", architecture, sizeof architecture);
    if (is_on && !(model = with_all_experts(model, argv[1], architecture))) return 1;
    embeds = strcmp(architecture, "bert") == 0;
    width = embeds ? llama_model_n_embd(model) : llama_vocab_n_tokens(llama_model_get_vocab(model));

    struct llama_context_params settings = llama_context_default_params();
    settings.embeddings = embeds;
    settings.n_ctx = settings.n_batch = settings.n_ubatch = 512;
    settings.n_seq_max = SEQUENCES;
    settings.n_threads = settings.n_threads_batch = 2;
    settings.flash_attn_type = is_on ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    settings.type_k = settings.type_v = is_on ? GGML_TYPE_F16 : GGML_TYPE_F32;
    settings.n_rs_seq = is_on ? 2 : 0;
    context = llama_init_from_model(model, settings);

    bool succeeded = context && decode(SEQUENCES, 0, PROMPT);
    for (int step = 0; step < 2 * STEPS; step++) {
        succeeded = succeeded && decode(step < STEPS ? SEQUENCES : 1, PROMPT + step, 1);
    }
    llama_free(context);
    llama_model_free(model);
    return !succeeded;
}
