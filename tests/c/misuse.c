// Every mistake that the library can see gives an error, and odd but valid tensors give the right answer.
#include <stdio.h>
#include <string.h>
#include <tenlift.h>

static int failures;

static void expect(int line, TenliftStatus found, TenliftStatus wanted, const char *words) {
  if (found != wanted || !strstr(tenlift_last_error(), words)) {
    printf("line %d: status %d: %s\n", line, found, tenlift_last_error());
    failures++;
  }
}

#define OK(call) expect(__LINE__, call, TENLIFT_STATUS_OK, "")
#define FAILS(kind, words, call) expect(__LINE__, call, TENLIFT_STATUS_##kind, words)
#define HOLDS(condition) OK((condition) ? TENLIFT_STATUS_OK : TENLIFT_STATUS_INTERNAL)
// Calls with one field of a good input or output changed.
#define BAD_INPUT(words, change) \
  do { DLTensor t = in; change; FAILS(INPUT, words, tenlift_program_call_into(program, &t, 1, &out, 1)); } while (0)
#define BAD_OUTPUT(words, change) \
  do { DLTensor t = out; change; FAILS(INPUT, words, tenlift_program_call_into(program, &in, 1, &t, 1)); } while (0)

static bool always(void *user) {
  return user == NULL;
}

static void serially(void *runs, size_t count, void (*work)(void *), void *argument) {
  ++*(int *)runs;
  while (count--) work(argument);
}

static TenliftProgram *compile(const char *text, const TenliftOptions *options) {
  TenliftModel *model;
  TenliftProgram *program;
  OK(tenlift_model_from_bytes(text, strlen(text), &model));
  OK(tenlift_compile(model, options, &program));
  tenlift_model_free(model);
  return program;
}

static void calls(void) {
  TenliftProgram *program = compile("graph f(%x: f32[N]) { %y = add(%x, 1.0) return %y }", NULL);
  float x[8] = {0, 1, 2, 3, 4, 5, 6, 7}, y[4];
  int64_t four = 4, three = 3, minus = -1, zero = 0, huge = INT64_MAX;
  DLTensor in = {.data = x, .device = {kDLCPU, 0}, .ndim = 1, .dtype = {kDLFloat, 32, 1}, .shape = &four}, out = in;
  out.data = y;

  BAD_INPUT("must be f32[N], not i32[4]", t.dtype.code = kDLInt);
  BAD_INPUT("no dtype", t.dtype.lanes = 4);
  BAD_INPUT("not the CPU", t.device.device_type = 2);
  BAD_INPUT("-1 axes", t.ndim = -1);
  BAD_INPUT("`shape` is null", t.shape = NULL);
  BAD_INPUT("`data` is null", t.data = NULL);
  BAD_INPUT("negative size", t.shape = &minus);
  BAD_INPUT("address space", t.strides = &huge);
  BAD_OUTPUT("its buffer is f32[3]", t.shape = &three);
  BAD_OUTPUT("row-major", t.strides = &zero);
  BAD_OUTPUT("overlaps input 0", t.data = x + 3);
  FAILS(INPUT, "`program` is null", tenlift_program_call_into(NULL, &in, 1, &out, 1));
  FAILS(INPUT, "`inputs` is null", tenlift_program_call_into(program, NULL, 1, &out, 1));
  FAILS(INPUT, "is missing", tenlift_program_call_into(program, NULL, 0, &out, 1));
  FAILS(INPUT, "`outputs` is null", tenlift_program_call(program, &in, 1, NULL, 1));
  FAILS(INPUT, "`context` is null", tenlift_context_call_into(NULL, 0, &in, 1, &out, 1));

  DLTensor backwards = in;
  backwards.strides = &minus;
  backwards.byte_offset = 7 * sizeof(float);
  OK(tenlift_program_call_into(program, &backwards, 1, &out, 1));
  HOLDS(y[0] == 8 && y[3] == 5);

  DLTensor pinned = in, empty = in;
  DLManagedTensor *nothing;
  pinned.device.device_type = 3;
  OK(tenlift_program_call_into(program, &pinned, 1, &out, 1));
  empty.data = NULL;
  empty.shape = &zero;
  OK(tenlift_program_call(program, &empty, 1, &nothing, 1));
  HOLDS(nothing->dl_tensor.data == NULL && nothing->dl_tensor.shape[0] == 0);
  nothing->deleter(nothing);

  char bytes[17];
  DLTensor misaligned = in;
  misaligned.data = memcpy(bytes + 1, x, 16);
  OK(tenlift_program_call_into(program, &misaligned, 1, &out, 1));
  HOLDS(y[0] == 1 && y[3] == 4);

  TenliftContext *context;
  OK(tenlift_context_new(program, &context));
  OK(tenlift_context_call_into(context, 1, NULL, 0, &out, 1));
  HOLDS(y[0] == 2 && y[3] == 5);
  FAILS(INPUT, "state_count", tenlift_context_call_into(context, 2, NULL, 0, &out, 1));
  OK(tenlift_context_prepare_in_place(context, &out, 1, &out, 1));
  OK(tenlift_context_call_into(context, 0, &out, 1, &out, 1));
  OK(tenlift_program_call_into(program, &out, 1, &out, 1));
  HOLDS(y[0] == 4 && y[3] == 7);
  FAILS(INPUT, "state_count", tenlift_context_call_into(context, 1, &out, 1, &out, 1));

  char *text;
  FAILS(PARSE, "unknown stage", tenlift_program_dump(program, "nonsense", &text));
  OK(tenlift_program_dump(program, "graph", &text));
  HOLDS(strstr(text, "add(%x, 1.0)"));
  tenlift_string_free(text);
  tenlift_program_free(program);
  tenlift_context_free(context);
}

static void building(void) {
  TenliftBuilder *builder;
  TenliftModel *model;
  TenliftValue x, y;
  TenliftPort port;
  TenliftType type = {{kDLFloat, 32, 1}, 2, (TenliftSize[]){{.name = "N"}, {.value = 3}}};
  FAILS(IO, "cannot read", tenlift_model_load("no such file", &model));
  FAILS(PARSE, "line 1", tenlift_model_from_bytes("graph {", 7, &model));
  HOLDS(model == NULL);
  FAILS(INPUT, "`out` is null", tenlift_builder_new("f", NULL));
  FAILS(INPUT, "UTF-8", tenlift_builder_new("\xff", &builder));
  OK(tenlift_builder_new("f", &builder));
  OK(tenlift_builder_input(builder, "x", &type, &x));
  TenliftArg arg = {.kind = TENLIFT_ARG_VALUE, .value = x};
  TenliftArg cycle = {.kind = TENLIFT_ARG_LIST, .items = &cycle, .count = 1};
  FAILS(GRAPH, "unknown op", tenlift_builder_op(builder, "nonsense", &arg, 1, &y, 1));
  FAILS(GRAPH, "outside the graph", tenlift_builder_output(builder, "y", y));
  FAILS(INPUT, "kind 8", tenlift_builder_op(builder, "exp", &cycle, 1, &y, 1));
  FAILS(INPUT, "room was given for 0", tenlift_builder_op(builder, "exp", &arg, 1, NULL, 0));
  OK(tenlift_builder_op(builder, "exp", &arg, 1, &arg.value, 1));
  HOLDS(arg.value != x);
  OK(tenlift_builder_output(builder, "y", x));
  OK(tenlift_builder_finish(builder, &model));
  FAILS(INPUT, "finished", tenlift_builder_output(builder, "z", x));
  OK(tenlift_model_output(model, 0, &port));
  HOLDS(!strcmp(port.name, "y") && port.ndim == 2 && port.shape[0] == -1 && port.shape[1] == 3);
  FAILS(INPUT, "index", tenlift_model_input(model, tenlift_model_input_count(model), &port));
  tenlift_builder_free(builder);
  tenlift_model_free(model);
  tenlift_model_free(NULL);
}

// Since version 1.2, DLPack has a producer give strides even for a row-major tensor.
static int needs_strides(void *user, const DLTensor *in, size_t in_count, const DLTensor *out, size_t out_count) {
  return !(user == NULL && in_count == 1 && out_count == 1 && in->strides && out->strides && out->strides[0] == 3);
}

static void host_tensors(void) {
  TenliftOptions *options;
  DLManagedTensor *output;
  OK(tenlift_options_new(&options));
  OK(tenlift_options_add_host_function(options, "f", needs_strides, NULL));
  TenliftProgram *program = compile("graph g() { %x = iota(4) %y = host \"f\"(%x) -> f32[2, 3] return %y }", options);
  OK(tenlift_program_call(program, NULL, 0, &output, 1));
  if (output) output->deleter(output);
  tenlift_program_free(program);
  tenlift_options_free(options);
}

static void callbacks(void) {
  TenliftOptions *options;
  DLManagedTensor *output;
  int runs = 0;
  OK(tenlift_options_new(&options));
  FAILS(PARSE, "unknown instruction set", tenlift_options_set_isa(options, "mmx"));
  FAILS(INPUT, "`function` is null", tenlift_options_add_host_function(options, "f", NULL, NULL));
  OK(tenlift_options_set_interrupt(options, always, NULL));
  OK(tenlift_options_set_executor(options, 2, serially, &runs));
  TenliftProgram *program = compile(
      "graph f() { %n = while (%i = i64(1)) { %go = greater(%i, 0) return %go } do { %j = add(%i, 1) return %j } "
      "return %n }",
      options);
  FAILS(CANCELLED, "cancelled", tenlift_program_call(program, NULL, 0, &output, 1));
  HOLDS(output == NULL && runs > 0);
  tenlift_program_free(program);
  tenlift_options_free(options);
}

int main(void) {
  calls();
  building();
  host_tensors();
  callbacks();
  return failures;
}
