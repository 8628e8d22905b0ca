// Print how many bytes a second some threads can read from memory: the ceiling of token generation.
//
//   bandwidth THREADS
#define _GNU_SOURCE
#include <immintrin.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { BYTES = 1 << 30, AHEAD = 16 << 10, PASSES = 9, MAX_THREADS = 512 };

static size_t share;

static void *read_share(void *start) {
    __m256i seen = _mm256_setzero_si256();
    for (const char *line = start; line < (const char *)start + share; line += 64) {
        _mm_prefetch(line + AHEAD, _MM_HINT_T1);
        seen = _mm256_or_si256(seen, _mm256_load_si256((const __m256i *)line));
    }
    return _mm256_testz_si256(seen, seen) ? NULL : start;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    int threads = argc == 2 ? atoi(argv[1]) : 0;
    if (threads < 1 || threads > MAX_THREADS) {
        fprintf(stderr, "usage: bandwidth THREADS, from 1 to %d\n", MAX_THREADS);
        return 2;
    }
    char *memory = mmap(NULL, BYTES + AHEAD, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        perror("bandwidth: mmap");
        return 1;
    }
    madvise(memory, BYTES, MADV_HUGEPAGE);
    memset(memory, 1, BYTES);
    share = BYTES / 64 / threads * 64;

    double rates[PASSES];
    for (int pass = 0; pass < PASSES; pass++) {
        pthread_t readers[MAX_THREADS];
        double start = now();
        for (int thread = 0; thread < threads; thread++) {
            if (pthread_create(&readers[thread], NULL, read_share, memory + thread * share) != 0) {
                fprintf(stderr, "bandwidth: cannot start thread %d\n", thread);
                return 1;
            }
        }
        for (int thread = 0; thread < threads; thread++) {
            pthread_join(readers[thread], NULL);
        }
        rates[pass] = (double)(share * threads) / (now() - start);
    }
    qsort(rates, PASSES, sizeof rates[0], ascending);
    printf("%.0f\n", rates[PASSES / 2]);
    return 0;
}
