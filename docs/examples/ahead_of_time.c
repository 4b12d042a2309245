/* Runs a model that was compiled ahead of time. Nothing of tenlift is needed to build or run this program.
 *
 *     tenlift compile docs/examples/attention.tl --output build --name attention --dim B=1
 *     cc -fopenmp -I build docs/examples/ahead_of_time.c build/attention.o -lm -o build/attention
 *
 * Without -fopenmp it runs on one thread. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "attention.h"

enum { HEADS = 12, LENGTH = 128, WIDTH = 64, THREADS = 4 };

/* Any pool of threads will do. */
static void parallel_for(void *context, size_t count, void (*work)(void *job, size_t index), void *job) {
    (void)context;
#ifdef _OPENMP
#pragma omp parallel for num_threads(count)
#endif
    for (size_t index = 0; index < count; index++) work(job, index);
}

int main(void) {
    /* With equal scores and a causal mask, each position gets the mean of the values up to it. */
    static float zeros[HEADS][LENGTH][WIDTH], values[HEADS][LENGTH][WIDTH], mixed[HEADS][LENGTH][WIDTH];
    static bool keep[LENGTH][LENGTH];
    for (int i = 0; i < LENGTH; i++) {
        for (int j = 0; j <= i; j++) keep[i][j] = true;
        values[HEADS - 1][i][0] = (float)i;
    }

    int64_t sizes[attention_SIZES] = {[attention_SIZE_S] = LENGTH};
    const void *inputs[attention_INPUTS] = {
        [attention_INPUT_q] = zeros, [attention_INPUT_k] = zeros, [attention_INPUT_v] = values, [attention_INPUT_keep] = keep,
    };
    void *outputs[attention_OUTPUTS] = {[attention_OUTPUT_mixed] = mixed};

    void *scratch = malloc(attention_scratch_bytes(sizes));
    attention_threads threads = {.count = THREADS, .parallel_for = parallel_for};
    threads.scratch_bytes = THREADS * attention_thread_scratch_bytes(sizes);
    threads.scratch = malloc(threads.scratch_bytes);

    int code = attention_run(sizes, inputs, outputs, scratch, &threads);
    free(threads.scratch);
    free(scratch);
    if (code != attention_OK) {
        fprintf(stderr, "%s\n", attention_error_message(code));
        return 1;
    }
    printf("%.2f %.2f\n", mixed[HEADS - 1][1][0], mixed[HEADS - 1][LENGTH - 1][0]);
    return 0;
}
