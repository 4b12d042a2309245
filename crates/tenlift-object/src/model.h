/* Written by tenlift. Link with NAME.o and -lm. Any number of threads may call these functions at once. */
#ifndef TENLIFT_OBJECT_NAME_H
#define TENLIFT_OBJECT_NAME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

@MODEL@
#ifndef TENLIFT_OBJECT_THREADS
#define TENLIFT_OBJECT_THREADS
/* Threads of the caller's. The type is the same for every model. */
struct tenlift_object_threads {
    /* How many can work at once. */
    size_t count;
    /* Calls `work(job, index)` for each index below `count`, in parallel, and returns when all of those calls have.
     * This `count` is at most the one above. An index may be left out, but not repeated. */
    void (*parallel_for)(void *context, size_t count, void (*work)(void *job, size_t index), void *job);
    void *context;
    /* `count` times the model's thread scratch, for one call at a time. */
    void *scratch;
    size_t scratch_bytes;
};
#endif
typedef struct tenlift_object_threads NAME_threads;

/* Two of the codes that NAME_run returns. */
enum { NAME_OK = 0, NAME_WRONG_PROCESSOR = 1 };

/* The bytes of scratch that one call needs, those that each of its `threads` needs, and the room for an output.
 * They are 0 for sizes that the model refuses, and NAME_run then says why. */
size_t NAME_scratch_bytes(const int64_t *sizes);
size_t NAME_thread_scratch_bytes(const int64_t *sizes);
size_t NAME_output_bytes(const int64_t *sizes, int output);

/* Runs the model, and returns 0 or a code for NAME_error_message. After an error the outputs are unspecified.
 * Tensors are row-major, and an output may overlap nothing. Scratch needs no alignment and no contents, and serves one
 * call at a time. `sizes` may be NULL if there are none, and with NULL for `threads` the calling thread works alone. */
int NAME_run(const int64_t *sizes, const void *const *inputs, void *const *outputs, void *scratch,
    const NAME_threads *threads);

/* Writes the shape of an output, unless `shape` is NULL. Returns its rank, or -1 if the sizes or the position are wrong.
 * Where data decides the shape, pass the scratch of the call that has just succeeded, or NULL for the largest shape. */
int NAME_output_shape(const int64_t *sizes, const void *scratch, int output, int64_t *shape);

/* What a code means. The text is never freed. */
const char *NAME_error_message(int code);

#ifdef __cplusplus
}
#endif

#endif
