// The C interface of tenlift. It is generated from crates/tenlift-c by cbindgen: do not edit it.
//
// Every function that can fail returns a status, and tenlift_last_error() then says why. A null pointer is an error,
// except where it is said to be allowed. Each handle is freed once, in any order; freeing null does nothing. Models
// and programs may be used from many threads at once, and other handles from one at a time.

#ifndef TENLIFT_H
#define TENLIFT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The part of DLPack that tenlift uses. To have all of it, include <dlpack/dlpack.h> first.
#ifndef DLPACK_DLPACK_H_
enum { kDLCPU = 1 };
enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLComplex = 5, kDLBool = 6 };
typedef struct {
  int32_t device_type;
  int32_t device_id;
} DLDevice;
typedef struct {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} DLDataType;
typedef struct {
  void *data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape;
  int64_t *strides;
  uint64_t byte_offset;
} DLTensor;
typedef struct DLManagedTensor {
  DLTensor dl_tensor;
  void *manager_ctx;
  void (*deleter)(struct DLManagedTensor *self);
} DLManagedTensor;
#endif

// The default, or an optional argument that is absent.
#define TENLIFT_ARG_NONE 0

// The tensor `value`.
#define TENLIFT_ARG_VALUE 1

// The integer `integer`.
#define TENLIFT_ARG_INTEGER 2

// The float `number`.
#define TENLIFT_ARG_NUMBER 3

// Whether `integer` is not zero.
#define TENLIFT_ARG_BOOL 4

// The string `text`.
#define TENLIFT_ARG_STRING 5

// The symbolic size named `text`.
#define TENLIFT_ARG_SIZE 6

// The dtype `dtype`.
#define TENLIFT_ARG_DTYPE 7

// The `count` arguments at `items`, none of them a list.
#define TENLIFT_ARG_LIST 8

// What a function returns. Later versions may add kinds of failure.
typedef enum TenliftStatus {
  // All went well.
  TENLIFT_STATUS_OK = 0,
  // A file or a text is malformed.
  TENLIFT_STATUS_PARSE = 1,
  // Shapes, dtypes or attributes do not fit an op.
  TENLIFT_STATUS_GRAPH = 2,
  // The request is valid, but tenlift does not implement it.
  TENLIFT_STATUS_UNSUPPORTED = 3,
  // The arguments do not fit the function or the program.
  TENLIFT_STATUS_INPUT = 4,
  // An index was out of range, or an integer was divided by zero.
  TENLIFT_STATUS_RUNTIME = 5,
  // A host function failed.
  TENLIFT_STATUS_HOST = 6,
  // The call was cancelled.
  TENLIFT_STATUS_CANCELLED = 7,
  // A limit was passed, or memory ran out.
  TENLIFT_STATUS_LIMIT = 8,
  // The operating system refused something.
  TENLIFT_STATUS_IO = 9,
  // A fault in tenlift itself.
  TENLIFT_STATUS_INTERNAL = 10,
} TenliftStatus;

// A graph under construction.
typedef struct TenliftBuilder TenliftBuilder;

// One caller's scratch memory, for calls that never compile, allocate or lock.
typedef struct TenliftContext TenliftContext;

// A graph with its constants.
typedef struct TenliftModel TenliftModel;

// How to compile and run. The defaults come from TENLIFT_NUM_THREADS, TENLIFT_ISA, TENLIFT_WINOGRAD and TENLIFT_DUMP.
typedef struct TenliftOptions TenliftOptions;

// A model as native code.
typedef struct TenliftProgram TenliftProgram;

// The size of an axis: the symbolic size `name`, or `value` if that is null.
typedef struct TenliftSize {
  int64_t value;
  const char *name;
} TenliftSize;

// A dtype and a shape.
typedef struct TenliftType {
  DLDataType dtype;
  size_t ndim;
  const struct TenliftSize *shape;
} TenliftType;

// A tensor of a graph under construction. It has meaning only to its own builder.
typedef uint32_t TenliftValue;

// An operand or an attribute of an op. `kind` says which fields are read.
typedef struct TenliftArg {
  // The parameter's name, or null to take the parameters in order.
  const char *keyword;
  uint32_t kind;
  TenliftValue value;
  int64_t integer;
  double number;
  const char *text;
  DLDataType dtype;
  const struct TenliftArg *items;
  size_t count;
} TenliftArg;

// An input or an output. Its pointers are valid until the model is freed.
typedef struct TenliftPort {
  const char *name;
  // All zeros if it is not known before a call.
  DLDataType dtype;
  // The number of axes, or -1 if it is not known before a call.
  int32_t ndim;
  // The size of each axis, or -1 for one that is symbolic.
  const int64_t *shape;
} TenliftPort;

// Reads `inputs`, which may be strided, and fills `outputs`, which are row-major. It returns 0 on success.
typedef int (*TenliftHostFunction)(void *user,
                                   const DLTensor *inputs,
                                   size_t input_count,
                                   const DLTensor *outputs,
                                   size_t output_count);

// Says whether to cancel the call.
typedef bool (*TenliftInterrupt)(void *user);

// Calls `work(argument)` once on each of up to `count` threads, and returns when all of those calls have.
typedef void (*TenliftExecutor)(void *user, size_t count, void (*work)(void*), void *argument);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Starts a graph.
enum TenliftStatus tenlift_builder_new(const char *name, struct TenliftBuilder **out);

// Adds an input. Its symbolic sizes are bound at each call.
enum TenliftStatus tenlift_builder_input(struct TenliftBuilder *builder,
                                         const char *name,
                                         const struct TenliftType *ty,
                                         TenliftValue *out);

// Adds a constant. Its elements are copied.
enum TenliftStatus tenlift_builder_constant(struct TenliftBuilder *builder, const DLTensor *tensor, TenliftValue *out);

// Applies an op, which must have `out_count` results. `tenlift ops` lists the ops and their parameters.
enum TenliftStatus tenlift_builder_op(struct TenliftBuilder *builder,
                                      const char *op,
                                      const struct TenliftArg *args,
                                      size_t arg_count,
                                      TenliftValue *out,
                                      size_t out_count);

// Calls the host function of this name, which has `out_count` results of these types.
enum TenliftStatus tenlift_builder_host_call(struct TenliftBuilder *builder,
                                             const char *function,
                                             const TenliftValue *operands,
                                             size_t operand_count,
                                             const struct TenliftType *types,
                                             TenliftValue *out,
                                             size_t out_count);

// Adds an output.
enum TenliftStatus tenlift_builder_output(struct TenliftBuilder *builder, const char *name, TenliftValue output);

// Ends the graph. The builder can then only be freed.
enum TenliftStatus tenlift_builder_finish(struct TenliftBuilder *builder, struct TenliftModel **out);

void tenlift_builder_free(struct TenliftBuilder *builder);

// Loads a .tl or .onnx file. Everything is read now, so the files may then be changed or deleted.
enum TenliftStatus tenlift_model_load(const char *path, struct TenliftModel **out);

// Reads an ONNX model or a text graph from memory. The bytes are copied.
enum TenliftStatus tenlift_model_from_bytes(const void *bytes, size_t length, struct TenliftModel **out);

// Makes a new model in which a symbolic size is fixed.
enum TenliftStatus tenlift_model_with_size(const struct TenliftModel *model,
                                           const char *name,
                                           size_t size,
                                           struct TenliftModel **out);

// Makes a new model in which an ONNX input that has an initialiser is fed, after the other inputs.
enum TenliftStatus tenlift_model_with_input(const struct TenliftModel *model,
                                            const char *name,
                                            struct TenliftModel **out);

// Gives the text that an ONNX model's metadata has for `key`, or null if it has none. Free it with `tenlift_string_free`.
enum TenliftStatus tenlift_model_metadata(const struct TenliftModel *model,
                                          const char *key,
                                          char **out);

// Saves a model as .tl or .onnx, by the end of `path`.
enum TenliftStatus tenlift_model_save(const struct TenliftModel *model, const char *path);

// The number of inputs, or 0 for null.
size_t tenlift_model_input_count(const struct TenliftModel *model);

// The number of outputs, or 0 for null.
size_t tenlift_model_output_count(const struct TenliftModel *model);

// Describes an input.
enum TenliftStatus tenlift_model_input(const struct TenliftModel *model, size_t index, struct TenliftPort *out);

// Describes an output.
enum TenliftStatus tenlift_model_output(const struct TenliftModel *model, size_t index, struct TenliftPort *out);

void tenlift_model_free(struct TenliftModel *model);

// Makes the default options.
enum TenliftStatus tenlift_options_new(struct TenliftOptions **out);

// Sets the number of threads, the caller among them. With 1 none is started, and 0 is one for each core.
enum TenliftStatus tenlift_options_set_threads(struct TenliftOptions *options, size_t threads);

// Sets the widest instructions to use: "portable", "avx2", "avx512", "neon" or "native".
enum TenliftStatus tenlift_options_set_isa(struct TenliftOptions *options, const char *isa);

// Sets whether subnormal numbers are treated as zero. The caller's floating-point mode is restored after each call.
enum TenliftStatus tenlift_options_set_flush_subnormals(struct TenliftOptions *options, bool flush);

// Sets the seed of an ONNX model's random ops. Without one, each program draws other numbers.
enum TenliftStatus tenlift_options_set_seed(struct TenliftOptions *options, uint64_t seed);

// Schedules the kernel of this name by `steps`, as a dump of the scheduled stage prints them, in place of the
// automatic ones.
enum TenliftStatus tenlift_options_set_schedule(struct TenliftOptions *options, const char *kernel, const char *steps);

// Registers what host calls of this name run. It is called with `user` on whichever threads call the program.
enum TenliftStatus tenlift_options_add_host_function(struct TenliftOptions *options,
                                                     const char *name,
                                                     TenliftHostFunction function,
                                                     void *user);

// Has whichever threads call the program ask `function` between launches, and at each turn of a `while`.
enum TenliftStatus tenlift_options_set_interrupt(struct TenliftOptions *options, TenliftInterrupt function, void *user);

// Compiles and runs on up to `threads` of the host's threads, and starts none. Whichever threads call the program
// call `function`.
enum TenliftStatus tenlift_options_set_executor(struct TenliftOptions *options,
                                                size_t threads,
                                                TenliftExecutor function,
                                                void *user);

void tenlift_options_free(struct TenliftOptions *options);

// Compiles a model. `options` may be null.
enum TenliftStatus tenlift_compile(const struct TenliftModel *model,
                                   const struct TenliftOptions *options,
                                   struct TenliftProgram **out);

// Runs a program on inputs of any strides and alignment. Each output comes with its shape, which may depend on the data.
// Free each output with `output->deleter(output)`.
enum TenliftStatus tenlift_program_call(const struct TenliftProgram *program,
                                        const DLTensor *inputs,
                                        size_t input_count,
                                        DLManagedTensor **outputs,
                                        size_t output_count);

// Runs a program into the caller's buffers. They must be writable and row-major. One may be the very tensor of an
// input, which is then updated in place, and must otherwise overlap nothing.
enum TenliftStatus tenlift_program_call_into(const struct TenliftProgram *program,
                                             const DLTensor *inputs,
                                             size_t input_count,
                                             const DLTensor *outputs,
                                             size_t output_count);

// Gives the text of a stage, named as `tenlift dump` names it. Free it with `tenlift_string_free`.
enum TenliftStatus tenlift_program_dump(const struct TenliftProgram *program, const char *stage, char **out);

void tenlift_string_free(char *string);

// When the last program and context are freed, no thread of tenlift's is left.
void tenlift_program_free(struct TenliftProgram *program);

// Makes a context for calling `program`.
enum TenliftStatus tenlift_context_new(const struct TenliftProgram *program, struct TenliftContext **out);

// Compiles and allocates whatever calls need whose inputs are laid out like `largest`, and are no larger. The first
// `state_count` of them stand for the state.
enum TenliftStatus tenlift_context_prepare(struct TenliftContext *context,
                                           size_t state_count,
                                           const DLTensor *largest,
                                           size_t input_count);

// As `tenlift_context_prepare`, for calls in which the same outputs as here are also inputs.
enum TenliftStatus tenlift_context_prepare_in_place(struct TenliftContext *context,
                                                    const DLTensor *inputs,
                                                    size_t input_count,
                                                    const DLTensor *outputs,
                                                    size_t output_count);

// As `tenlift_program_call_into`. The first `state_count` outputs are state, which an error leaves as it was: they are
// also the program's first inputs, and `inputs` holds only the others.
enum TenliftStatus tenlift_context_call_into(struct TenliftContext *context,
                                             size_t state_count,
                                             const DLTensor *inputs,
                                             size_t input_count,
                                             const DLTensor *outputs,
                                             size_t output_count);

// The bytes of scratch memory that a context holds, or 0 for null.
size_t tenlift_context_scratch_bytes(const struct TenliftContext *context);

// Makes a call that needs more scratch memory than `bytes` fail.
enum TenliftStatus tenlift_context_set_scratch_limit(struct TenliftContext *context, size_t bytes);

void tenlift_context_free(struct TenliftContext *context);

// The message of this thread's last failure, in UTF-8. The next failure overwrites it.
const char *tenlift_last_error(void);

// The library's version, such as "0.1.0".
const char *tenlift_version(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TENLIFT_H */
