// The module's exports: llama.cpp's C API, narrowed to numbers and two byte buffers. src/worker/llama.ts calls them.
//
// A module holds one model and is discarded with its worker, so nothing is freed. A function that fails logs the cause
// and returns -1. One that can reach a backend may suspend, and must be listed in suspending.txt.

#include "files.h"
#include "imports.h"

#include <emscripten.h>
#include <ggml-webgpu.h>
#include <llama.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#define EXPORT extern "C" EMSCRIPTEN_KEEPALIVE

namespace {

ggml_backend_dev_t  gpu;
llama_model *       model;
const llama_vocab * vocab;
llama_context *     context;
llama_sampler *     sampler;

// The text or tokens that the next call takes, and what the last call gave. A call returns the size of its output.
std::vector<char> input, output;

void log_text(ggml_log_level level, const char * text, void *) {
    host_log(level, text, strlen(text));
}

void log_error(const char * text) {
    log_text(GGML_LOG_LEVEL_ERROR, (std::string(text) + "\n").c_str(), nullptr);
}

template <typename Body> int guarded(Body body) {
    try {
        return body();
    } catch (const std::exception & error) {
        log_error(error.what());
        return -1;
    }
}

int give(const void * bytes, size_t size) {
    output.assign(static_cast<const char *>(bytes), static_cast<const char *>(bytes) + size);
    return int(size);
}

int give(const char * text) {
    return give(text, text ? strlen(text) : 0);
}

int input_tokens() {
    return int(input.size() / sizeof(llama_token));
}

void decode_input() {
    auto *    tokens = reinterpret_cast<llama_token *>(input.data());
    const int status = llama_decode(context, llama_batch_get_one(tokens, input_tokens()));
    if (status != 0) {
        throw std::runtime_error("llama_decode returned " + std::to_string(status));
    }
    llama_synchronize(context);
}

} // namespace

EXPORT int web_resize_input(size_t size) {
    return guarded([&] {
        input.resize(size);
        return 0;
    });
}

EXPORT char * web_input() {
    return input.data();
}

EXPORT char * web_output() {
    return output.data();
}

EXPORT int web_start() {
    llama_log_set(log_text, nullptr);
    ggml_set_abort_callback(log_error);
    llama_backend_init();
    return 0;
}

// Gives the name of the GPU that the model will use, or nothing if the backend finds none.
EXPORT int web_find_gpu(bool allow_software) {
    return guarded([&] {
        setenv("GGML_WEBGPU_SOFTWARE", allow_software ? "1" : "0", true);
        ggml_backend_reg_t backend = ggml_backend_webgpu_reg();
        if (!backend || ggml_backend_reg_dev_count(backend) == 0) {
            return 0;
        }
        ggml_backend_register(backend);
        gpu = ggml_backend_reg_dev_get(backend, 0);
        return give(ggml_backend_dev_name(gpu));
    });
}

EXPORT int web_load_model(int parts) {
    return guarded([&] {
        std::vector<std::string>  paths;
        std::vector<const char *> pointers;
        paths.reserve(parts);
        for (int part = 0; part < parts; part++) {
            pointers.push_back(paths.emplace_back(path_of_part(part)).c_str());
        }

        // llama.cpp would keep the token embeddings in the heap. They are a quarter of a small model.
        static llama_model_tensor_buft_override on_gpu[2];
        static ggml_backend_dev_t               devices[2];
        devices[0] = gpu;
        if (gpu) {
            on_gpu[0] = {"token_embd\\.weight$", ggml_backend_dev_buffer_type(gpu)};
        }

        llama_model_params params    = llama_model_default_params();
        params.devices               = devices;
        params.tensor_buft_overrides = on_gpu;
        params.n_gpu_layers          = gpu ? -1 : 0;
        params.load_mode             = LLAMA_LOAD_MODE_NONE;
        params.lazy_mode             = LLAMA_LAZY_MODE_OFF;
        // Without a callback, llama.cpp logs a row of dots.
        params.progress_callback     = [](float, void *) { return true; };

        model = llama_model_load_from_splits(pointers.data(), pointers.size(), params);
        vocab = model ? llama_model_get_vocab(model) : nullptr;
        return model ? 0 : -1;
    });
}

EXPORT int web_create_context(int length, int batch, int outputs) {
    return guarded([&] {
        llama_context_params params = llama_context_default_params();
        params.n_ctx                = length;
        params.n_batch = params.n_ubatch = batch;
        params.n_outputs_max             = outputs;
        params.n_threads = params.n_threads_batch = 1;

        context = llama_init_from_model(model, params);
        return context ? 0 : -1;
    });
}

// Gives the value of the metadata key in the input, or nothing.
EXPORT int web_metadata() {
    return guarded([] {
        const std::string key(input.begin(), input.end());
        const int         size = std::max(llama_model_meta_val_str(model, key.c_str(), nullptr, 0), 0);
        output.resize(size + 1);
        llama_model_meta_val_str(model, key.c_str(), output.data(), output.size());
        return size;
    });
}

EXPORT int web_description() {
    char text[256];
    llama_model_desc(model, text, sizeof text);
    return give(text);
}

EXPORT int web_trained_length() {
    return llama_model_n_ctx_train(model);
}

EXPORT int web_embedding_length() {
    return llama_model_n_embd_out(model);
}

EXPORT bool web_has_encoder() {
    return llama_model_has_encoder(model);
}

EXPORT llama_token web_bos() {
    return llama_vocab_bos(vocab);
}

EXPORT llama_token web_eos() {
    return llama_vocab_eos(vocab);
}

EXPORT bool web_ends_generation(llama_token token) {
    return llama_vocab_is_eog(vocab, token);
}

EXPORT int web_tokenize() {
    return guarded([] {
        if (llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE) {
            throw std::runtime_error("the model has no tokenizer");
        }
        const std::string text(input.begin(), input.end());
        const auto        tokenize = [&](std::vector<llama_token> & tokens) {
            return llama_tokenize(vocab, text.data(), int(text.size()), tokens.data(), int(tokens.size()), true, true);
        };
        std::vector<llama_token> tokens;
        tokens.resize(-tokenize(tokens));
        tokenize(tokens);
        return give(tokens.data(), tokens.size() * sizeof(llama_token));
    });
}

// Gives a token's bytes, which may be only part of a character. A control token has none, unless `special` is set.
EXPORT int web_piece(llama_token token, bool special) {
    return guarded([&] {
        output.resize(-llama_token_to_piece(vocab, token, nullptr, 0, 0, special));
        return llama_token_to_piece(vocab, token, output.data(), int(output.size()), 0, special);
    });
}

// Keeps the first tokens in the KV cache, and returns how many. A recurrent model can keep only all or none.
EXPORT int web_rewind(int kept) {
    return guarded([&] {
        llama_memory_t memory = llama_get_memory(context);
        if (kept > 0 && llama_memory_seq_rm(memory, 0, kept, -1)) {
            return kept;
        }
        llama_memory_clear(memory, true);
        return 0;
    });
}

EXPORT int web_decode() {
    return guarded([] {
        llama_set_embeddings(context, false);
        decode_input();
        return 0;
    });
}

// Decodes the input, and gives one vector if the model pools its tokens, or else one for each token.
EXPORT int web_embed() {
    return guarded([] {
        llama_set_embeddings(context, true);
        decode_input();
        const bool    pooled  = llama_pooling_type(context) != LLAMA_POOLING_TYPE_NONE;
        const float * vectors = pooled ? llama_get_embeddings_seq(context, 0) : llama_get_embeddings(context);
        if (!vectors) {
            throw std::runtime_error("the model gave no embeddings");
        }
        return give(vectors, sizeof(float) * llama_model_n_embd_out(model) * (pooled ? 1 : input_tokens()));
    });
}

EXPORT int web_set_sampler(float temperature, int top_k, float top_p, uint32_t seed) {
    return guarded([&] {
        llama_sampler_free(sampler);
        sampler = llama_sampler_chain_init(llama_sampler_chain_default_params());
        if (temperature == 0) {
            llama_sampler_chain_add(sampler, llama_sampler_init_greedy());
            return 0;
        }
        llama_sampler_chain_add(sampler, llama_sampler_init_top_k(top_k));
        llama_sampler_chain_add(sampler, llama_sampler_init_top_p(top_p, 1));
        llama_sampler_chain_add(sampler, llama_sampler_init_temp(temperature));
        llama_sampler_chain_add(sampler, llama_sampler_init_dist(seed));
        return 0;
    });
}

EXPORT llama_token web_sample() {
    return guarded([] { return llama_sampler_sample(sampler, context, -1); });
}
