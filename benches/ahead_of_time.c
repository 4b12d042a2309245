/* Times `model` for ahead_of_time.py. The arguments are threads, seconds and the sizes; tensors are files here.
 * It prints the seconds of the first call, and the median of the later ones. */
#include <assert.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void parallel_for(void *context, size_t count, void (*work)(void *, size_t), void *job) {
#pragma omp parallel for num_threads(count)
    for (size_t index = 0; index < count; index++) work(job, index);
}

static FILE *tensor_file(const char *kind, int position, const char *mode) {
    char name[32];
    snprintf(name, sizeof name, "%s%d", kind, position);
    return fopen(name, mode);
}

static int by_value(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

int main(int count, char **arguments) {
    int64_t sizes[model_SIZES + 1];
    void *inputs[model_INPUTS + 1], *outputs[model_OUTPUTS];
    assert(count == 3 + model_SIZES);
    for (int i = 0; i < model_SIZES; i++) sizes[i] = atoll(arguments[3 + i]);
    for (int i = 0; i < model_INPUTS; i++) {
        FILE *file = tensor_file("input", i, "rb");
        fseek(file, 0, SEEK_END);
        size_t bytes = ftell(file);
        rewind(file);
        assert(fread(inputs[i] = malloc(bytes), 1, bytes, file) == bytes);
    }
    for (int i = 0; i < model_OUTPUTS; i++) outputs[i] = malloc(model_output_bytes(sizes, i));
    void *scratch = malloc(model_scratch_bytes(sizes));
    model_threads threads = {.count = atoi(arguments[1]), .parallel_for = parallel_for};
    threads.scratch = malloc(threads.scratch_bytes = threads.count * model_thread_scratch_bytes(sizes));

    static double times[1 << 20];
    size_t calls = 0;
    for (double end = omp_get_wtime() + atof(arguments[2]); calls < 4 || (calls < 1 << 20 && omp_get_wtime() < end);) {
        double start = omp_get_wtime();
        int code = model_run(sizes, (const void *const *)inputs, outputs, scratch, &threads);
        times[calls++] = omp_get_wtime() - start;
        if (code) return fprintf(stderr, "%s\n", model_error_message(code)), 1;
    }
    for (int i = 0; i < model_OUTPUTS; i++) fwrite(outputs[i], 1, model_output_bytes(sizes, i), tensor_file("output", i, "wb"));
    qsort(times + 1, calls - 1, sizeof *times, by_value);
    printf("%g %g\n", times[0], times[calls / 2]);
}
