/* Calls models that were compiled ahead of time. `models.h` includes their headers and lists them in MODELS.
 *
 * Standard input holds calls: the number of a model, its sizes, and each input's length and bytes. For each, standard
 * output gets the code and its message, and if that is 0, each output's shape and its whole buffer. Numbers have 64 bits.
 *
 * Each call is made by several threads at once, with and without threads of its own, and they must all agree. They run
 * in an unusual floating-point mode, on memory that ends against a page that faults, where no new code can be mapped. */
#define _DEFAULT_SOURCE
#include <assert.h>
#include <fenv.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "models.h"

enum { MOST = 32, CALLERS = 3, WORKERS = 3, PAGE = 1 << 16 };
typedef struct tenlift_object_threads threads;

static const struct model {
    int sizes, inputs, outputs;
    size_t (*scratch_bytes)(const int64_t *), (*thread_scratch_bytes)(const int64_t *);
    size_t (*output_bytes)(const int64_t *, int);
    int (*run)(const int64_t *, const void *const *, void *const *, void *, const threads *);
    int (*output_shape)(const int64_t *, const void *, int, int64_t *);
    const char *(*error_message)(int);
} models[] = {
#define X(m) {m##_SIZES, m##_INPUTS, m##_OUTPUTS, m##_scratch_bytes, m##_thread_scratch_bytes, m##_output_bytes, \
    m##_run, m##_output_shape, m##_error_message},
    MODELS
}, *model;

static int64_t sizes[MOST];
static const void *inputs[MOST];

/* Bytes of rubbish before a page that faults. */
static char *guarded(size_t bytes) {
    size_t room = (bytes / PAGE + 1) * PAGE;
    char *start = mmap(NULL, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(start != MAP_FAILED && mprotect(start + room, PAGE, PROT_NONE) == 0);
    return memset(start + room - bytes, 0xa5, bytes);
}

static struct caller {
    pthread_t thread;
    threads threads;
    char *scratch;
    void *outputs[MOST];
    int code;
} callers[CALLERS];

struct worker {
    pthread_t thread;
    void (*work)(void *, size_t), *job;
    size_t index;
};

static void *serve(void *argument) {
    struct worker *worker = argument;
    worker->work(worker->job, worker->index);
    assert(fegetround() == FE_UPWARD);
    return NULL;
}

/* The last caller leaves an index out. */
static void parallel_for(void *context, size_t count, void (*work)(void *, size_t), void *job) {
    struct worker workers[WORKERS];
    assert(count <= WORKERS && fegetround() == FE_UPWARD);
    count -= context == &callers[CALLERS - 1];
    for (size_t i = 0; i < count; i++) {
        workers[i] = (struct worker){.work = work, .job = job, .index = i};
        assert(pthread_create(&workers[i].thread, NULL, serve, &workers[i]) == 0);
    }
    for (size_t i = 0; i < count; i++) pthread_join(workers[i].thread, NULL);
}

static void *call(void *argument) {
    struct caller *caller = argument;
    size_t bytes = WORKERS * model->thread_scratch_bytes(sizes);
    /* Starting one byte past a cache line leaves the least room. */
    caller->threads = (threads){WORKERS, parallel_for, caller, guarded(bytes + 63), bytes};
    caller->scratch = guarded(model->scratch_bytes(sizes) + 63);
    for (int i = 0; i < model->outputs; i++) caller->outputs[i] = guarded(model->output_bytes(sizes, i));
    fesetround(FE_UPWARD);
    caller->code = model->run(sizes, inputs, caller->outputs, caller->scratch, caller == callers ? NULL : &caller->threads);
    assert(fegetround() == FE_UPWARD);
    return NULL;
}

static int64_t number(void) {
    int64_t value;
    return fread(&value, 8, 1, stdin) == 1 ? value : -1;
}

static void put(int64_t value) { fwrite(&value, 8, 1, stdout); }

static void put_bytes(const void *bytes, size_t count) {
    put(count);
    fwrite(bytes, 1, count, stdout);
}

int main(void) {
    /* PR_SET_MDWE, which kernels before 6.3 and emulators refuse. */
    prctl(65, 1L, 0L, 0L, 0L);
    for (int64_t which; (which = number()) >= 0; fflush(stdout)) {
        model = &models[which];
        assert(model->sizes <= MOST && model->inputs <= MOST && model->outputs <= MOST);
        for (int i = 0; i < model->sizes; i++) sizes[i] = number();
        for (int i = 0; i < model->inputs; i++) {
            size_t bytes = number();
            char *input = guarded(bytes);
            assert(fread(input, 1, bytes, stdin) == bytes);
            inputs[i] = input;
        }
        for (int i = 0; i < CALLERS; i++) assert(pthread_create(&callers[i].thread, NULL, call, &callers[i]) == 0);
        for (int i = 0; i < CALLERS; i++) pthread_join(callers[i].thread, NULL);

        int code = callers[0].code;
        put(code);
        put_bytes(model->error_message(code), strlen(model->error_message(code)));
        for (int i = 1; i < CALLERS; i++) assert(callers[i].code == code);
        for (int i = 0; code == 0 && i < model->outputs; i++) {
            int64_t shape[MOST];
            int rank = model->output_shape(sizes, callers[0].scratch, i, shape);
            size_t room = model->output_bytes(sizes, i);
            put_bytes(shape, 8 * rank);
            put_bytes(callers[0].outputs[i], room);
            for (int j = 1; j < CALLERS; j++) assert(memcmp(callers[j].outputs[i], callers[0].outputs[i], room) == 0);
        }
    }
    return 0;
}
