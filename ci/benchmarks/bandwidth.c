// Print the memory read bandwidth of some threads in bytes per second, which bounds the speed of token generation.
//
//   bandwidth THREADS
//
// CPUs differ in how many sequential streams per thread they read fastest, so this reports the best of 1, 2, 4 and 8.
#define _GNU_SOURCE
#include <immintrin.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { BYTES = 1 << 30, LINE = 64, PASSES = 5, MAX_THREADS = 512 };

// Each thread reads `streams` streams of `length` bytes, and prefetches `ahead` bytes in front of each.
static size_t streams, length, ahead;

static void *read_share(void *start) {
    __m256i seen = _mm256_setzero_si256();
    for (const char *first = start; first < (const char *)start + length; first += LINE) {
        for (const char *line = first; line < first + streams * length; line += length) {
            _mm_prefetch(line + ahead, _MM_HINT_T0);
            seen = _mm256_or_si256(seen, _mm256_load_si256((const __m256i *)line));
        }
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

static double median_rate(char *memory, int threads) {
    double rates[PASSES];
    for (int pass = 0; pass < PASSES; pass++) {
        pthread_t readers[MAX_THREADS];
        double start = now();
        for (int thread = 0; thread < threads; thread++) {
            if (pthread_create(&readers[thread], NULL, read_share, memory + thread * streams * length) != 0) {
                fprintf(stderr, "bandwidth: cannot start thread %d\n", thread);
                exit(1);
            }
        }
        for (int thread = 0; thread < threads; thread++) {
            pthread_join(readers[thread], NULL);
        }
        rates[pass] = (double)(threads * streams * length) / (now() - start);
    }
    qsort(rates, PASSES, sizeof rates[0], ascending);
    return rates[PASSES / 2];
}

int main(int argc, char **argv) {
    int threads = argc == 2 ? atoi(argv[1]) : 0;
    if (threads < 1 || threads > MAX_THREADS) {
        fprintf(stderr, "usage: bandwidth THREADS, from 1 to %d\n", MAX_THREADS);
        return 2;
    }
    char *memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        perror("bandwidth: mmap");
        return 1;
    }
    madvise(memory, BYTES, MADV_HUGEPAGE);
    memset(memory, 1, BYTES);

    double best = 0;
    for (streams = 1; streams <= 8; streams *= 2) {
        // An odd number of cache lines, so that the streams do not compete for the same cache sets.
        length = ((BYTES / LINE / threads / streams - 1) | 1) * LINE;
        ahead = 8192 / streams;
        double rate = median_rate(memory, threads);
        best = rate > best ? rate : best;
    }
    printf("%.0f\n", best);
    return 0;
}
