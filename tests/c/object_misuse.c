/* Mistakes in calling `pair`, which gives `x + x` and the positive elements of `x`. Each prints its message. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "pair.h"

static void refused(int code) {
    assert(code != pair_OK && code != pair_WRONG_PROCESSOR);
    puts(pair_error_message(code));
}

static void idle(void *context, size_t count, void (*work)(void *, size_t), void *job) {
    (void)context, (void)count;
    /* An index that is out of range does nothing. */
    work(job, 1000);
    work(job, (size_t)-1);
}

int main(void) {
    enum { N = 1 << 20 };
    static float x[N], twice[N], some[N];
    int64_t sizes[] = {N}, negative[] = {-1}, huge[] = {INT64_MAX}, none[] = {0}, shape[1];
    const void *inputs[] = {x}, *no_inputs[] = {NULL};
    void *outputs[] = {twice, some}, *no_outputs[] = {NULL, NULL};
    void *on_input[] = {x + N - 1, some}, *on_output[] = {twice, twice};
    void *scratch = malloc(pair_scratch_bytes(sizes));

    refused(pair_run(NULL, inputs, outputs, scratch, NULL));
    refused(pair_run(negative, inputs, outputs, scratch, NULL));
    refused(pair_run(huge, inputs, outputs, scratch, NULL));
    refused(pair_run(sizes, NULL, outputs, scratch, NULL));
    refused(pair_run(sizes, no_inputs, outputs, scratch, NULL));
    refused(pair_run(sizes, inputs, no_outputs, scratch, NULL));
    refused(pair_run(sizes, inputs, outputs, NULL, NULL));
    refused(pair_run(sizes, inputs, on_input, scratch, NULL));
    refused(pair_run(sizes, inputs, on_output, scratch, NULL));
    assert(pair_scratch_bytes(negative) == 0 && pair_scratch_bytes(huge) == 0 && pair_scratch_bytes(NULL) == 0);
    assert(pair_output_bytes(sizes, 2) == 0 && pair_output_shape(sizes, NULL, -1, shape) == -1);
    assert(pair_output_shape(negative, NULL, 0, shape) == -1 && pair_output_shape(sizes, NULL, 0, NULL) == 1);
    assert(pair_run(none, no_inputs, no_outputs, scratch, NULL) == pair_OK);

    size_t bytes = 2 * pair_thread_scratch_bytes(sizes);
    pair_threads threads = {2, NULL, NULL, malloc(bytes), bytes - 1};
    refused(pair_run(sizes, inputs, outputs, scratch, &threads));
    threads.parallel_for = idle;
    refused(pair_run(sizes, inputs, outputs, scratch, &threads));
    threads.scratch_bytes = bytes;
    x[N - 1] = 4;
    assert(pair_run(sizes, inputs, outputs, scratch, &threads) == pair_OK && twice[N - 1] == 8 && some[0] == 4);
    assert(pair_output_shape(sizes, scratch, pair_OUTPUT_some, shape) == 1 && shape[0] == 1);
    assert(pair_output_shape(sizes, NULL, pair_OUTPUT_some, shape) == 1 && shape[0] == N);
    printf("%s, %s, %s\n", pair_error_message(0), pair_error_message(-1), pair_error_message(1 << 30));
    return 0;
}
