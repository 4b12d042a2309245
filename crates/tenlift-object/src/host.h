/* An operand or a result of a host function. It is row-major, and lasts until the function returns. */
typedef struct {
    void *data;
    uint32_t dtype;
    uint32_t is_result;
    uint64_t rank;
    const int64_t *shape;
} NAME_tensor;

/* The host functions, which you define. Each is called on the thread that called NAME_run, with results that are zeroed.
 * It returns 0, or anything else to end the call with an error. */

