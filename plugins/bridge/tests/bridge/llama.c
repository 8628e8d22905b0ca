// An application on any release's unmodified libllama, with all layers on the GPU if there is one.
//
//   llama perplexity MODEL TEXT TOKENS      prints the perplexity of the text's first tokens
//   llama generate MODEL TOKENS             prints a hash of the logits of a prompt and of that many greedy tokens
//   llama survive MODEL TOKENS ROUNDS SEED  kills its own children at a seeded moment of each round's generation
#define _GNU_SOURCE
#include <glob.h>
#include <llama.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MAX_TOKENS = 256, PROMPT = 8, SECONDS_PER_ROUND = 600 };

struct llama {
    struct llama_model *model;
    struct llama_context *context;
    int vocabulary;
};

static struct llama load(const char *file) {
    struct llama_model_params model = llama_model_default_params();
    struct llama_context_params context = llama_context_default_params();
    model.n_gpu_layers = 999;
    context.n_ctx = context.n_batch = context.n_ubatch = MAX_TOKENS;
    context.n_threads = context.n_threads_batch = 1;
    struct llama llama = {llama_model_load_from_file(file, model)};
    if (llama.model) llama.context = llama_init_from_model(llama.model, context);
    if (llama.model) llama.vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama.model));
    return llama;
}

static void unload(struct llama llama) {
    if (llama.context) llama_free(llama.context);
    if (llama.model) llama_model_free(llama.model);
}

static int perplexity(const char *file, const char *text_file, int count) {
    static char text[2048];
    static llama_token tokens[4 * sizeof text];
    struct llama llama = load(file);
    int length = fread(text, 1, sizeof text, fopen(text_file, "r"));
    if (!llama.context) return 1;
    const struct llama_vocab *vocabulary = llama_model_get_vocab(llama.model);
    if (llama_tokenize(vocabulary, text, length, tokens, 4 * sizeof text, false, false) <= count) return 1;
    // All but the last four tokens are one batch, and those follow one by one, so that both kinds of kernel count.
    double surprise = 0;
    for (int start = 0, size; start < count; start += size) {
        size = start ? 1 : count - 4;
        struct llama_batch batch = llama_batch_get_one(tokens + start, size);
        batch.logits = memset((int8_t[MAX_TOKENS]){0}, 1, size);
        if (llama_decode(llama.context, batch)) return 1;
        for (int i = 0; i < size; i++) {
            const float *logits = llama_get_logits_ith(llama.context, i);
            double sum = 0;
            for (int token = 0; token < llama.vocabulary; token++) sum += exp(logits[token]);
            surprise += log(sum) - logits[tokens[start + i + 1]];
        }
    }
    printf("%f\n", exp(surprise / count));
    unload(llama);
    return 0;
}

// Stores a hash of each step's logits, and returns how many steps ran before llama.cpp reported an error.
static int generate(const char *file, int steps, uint64_t *hashes) {
    struct llama llama = load(file);
    llama_token tokens[PROMPT] = {1, 260, 270, 265, 280, 261, 275, 266};
    int step = 0;
    for (; llama.context && step < steps; step++) {
        if (llama_decode(llama.context, llama_batch_get_one(tokens, step ? 1 : PROMPT))) break;
        const float *logits = llama_get_logits_ith(llama.context, -1);
        hashes[step] = tokens[0] = 0;
        for (int token = 0; token < llama.vocabulary; token++) {
            uint32_t bits;
            memcpy(&bits, logits + token, sizeof bits);
            hashes[step] = (hashes[step] ^ bits) * 0x100000001b3;
            if (logits[token] > logits[tokens[0]]) tokens[0] = token;
        }
    }
    unload(llama);
    return step;
}

static int kills;

static void *kill_children(void *microseconds) {
    usleep((size_t)microseconds);
    glob_t lists;
    glob("/proc/self/task/*/children", 0, NULL, &lists);
    for (size_t i = 0; i < lists.gl_pathc; i++) {
        FILE *list = fopen(lists.gl_pathv[i], "r");
        for (int child; list && fscanf(list, "%d", &child) == 1;) kills += kill(child, SIGKILL) == 0;
        if (list) fclose(list);
    }
    globfree(&lists);
    return NULL;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int survive(const char *file, int steps, int rounds, int seed) {
    uint64_t right[MAX_TOKENS], got[MAX_TOKENS];
    if (generate(file, steps, right) != steps) return 1;
    int before_first_token = 0, later = 0;
    double duration = INFINITY;
    srand48(seed);
    // A moment between two children has none to kill, and does not count.
    for (int round = 0; round <= 2 * rounds; round++) {
        alarm(SECONDS_PER_ROUND);
        double start = now();
        if (generate(file, steps, got) != steps || memcmp(got, right, steps * sizeof *got)) {
            return printf("after %d rounds, the model no longer generates\n", round), 1;
        }
        if (kills >= rounds) break;
        duration = fmin(duration, now() - start);

        // Every other round begins with a dead child, so that the seeded kill can hit its successor's start.
        if (round % 2) kill_children(0), kills--;
        pthread_t killer;
        pthread_create(&killer, NULL, kill_children, (void *)(size_t)(drand48() * duration));
        int done = generate(file, steps, got);
        pthread_join(killer, NULL);
        if (memcmp(got, right, done * sizeof *got)) return printf("round %d gave wrong logits\n", round), 1;
        before_first_token += done == 0, later += done > 0 && done < steps;
    }
    printf("kills=%d errors_before_first_token=%d errors_later=%d\n", kills, before_first_token, later);
    return 0;
}

int main(int count, char **arguments) {
    ggml_backend_load_all();
    const char *mode = arguments[1], *file = arguments[2];
    if (!strcmp(mode, "perplexity")) return perplexity(file, arguments[3], atoi(arguments[4]));
    if (!strcmp(mode, "survive")) return survive(file, atoi(arguments[3]), atoi(arguments[4]), atoi(arguments[5]));
    uint64_t hashes[MAX_TOKENS];
    int steps = atoi(arguments[3]);
    if (generate(file, steps, hashes) != steps) return 1;
    for (int step = 0; step < steps; step++) printf("%lx\n", hashes[step]);
}
