// Builds y = observe(tanh(x @ w^T)) op by op, where `observe` is a function of the host's, and calls it.
//
//     cc embed.c $(pkg-config --cflags --libs tenlift) -o embed
#include <stdio.h>
#include <stdlib.h>
#include <tenlift.h>

static void check(TenliftStatus status) {
  if (status != TENLIFT_STATUS_OK) {
    fprintf(stderr, "%s\n", tenlift_last_error());
    exit(1);
  }
}

static const DLDataType F32 = {kDLFloat, 32, 1};

static DLTensor matrix(float *data, int64_t *shape) {
  return (DLTensor){.data = data, .device = {kDLCPU, 0}, .ndim = 2, .dtype = F32, .shape = shape};
}

// Counts the rows that pass through it.
static int observe(void *rows, const DLTensor *inputs, size_t input_count, const DLTensor *outputs, size_t count) {
  if (input_count != 1 || count != 1) return 1;
  const float *from = inputs[0].data;
  float *to = outputs[0].data;
  for (int64_t row = 0; row < inputs[0].shape[0]; row++) {
    for (int64_t column = 0; column < inputs[0].shape[1]; column++) {
      *to++ = from[row * inputs[0].strides[0] + column * inputs[0].strides[1]];
    }
  }
  *(int64_t *)rows += inputs[0].shape[0];
  return 0;
}

static TenliftModel *build(void) {
  float weights[] = {1, 0, 0, 0, 1, -1};
  DLTensor constant = matrix(weights, (int64_t[]){2, 3});
  TenliftType x_type = {F32, 2, (TenliftSize[]){{.name = "N"}, {.value = 3}}};
  TenliftType y_type = {F32, 2, (TenliftSize[]){{.name = "N"}, {.value = 2}}};

  TenliftBuilder *builder;
  TenliftValue x, w, product, squashed, y;
  check(tenlift_builder_new("dense", &builder));
  check(tenlift_builder_input(builder, "x", &x_type, &x));
  check(tenlift_builder_constant(builder, &constant, &w));
  TenliftArg args[] = {
      {.kind = TENLIFT_ARG_VALUE, .value = x},
      {.kind = TENLIFT_ARG_VALUE, .value = w},
      {.keyword = "transpose_b", .kind = TENLIFT_ARG_BOOL, .integer = 1},
  };
  check(tenlift_builder_op(builder, "matmul", args, 3, &product, 1));
  args[0].value = product;
  check(tenlift_builder_op(builder, "tanh", args, 1, &squashed, 1));
  check(tenlift_builder_host_call(builder, "observe", &squashed, 1, &y_type, &y, 1));
  check(tenlift_builder_output(builder, "y", y));

  TenliftModel *model;
  check(tenlift_builder_finish(builder, &model));
  tenlift_builder_free(builder);
  return model;
}

int main(void) {
  int64_t rows = 0;
  TenliftModel *model = build();
  TenliftOptions *options;
  TenliftProgram *program;
  check(tenlift_options_new(&options));
  check(tenlift_options_add_host_function(options, "observe", observe, &rows));
  check(tenlift_compile(model, options, &program));
  tenlift_options_free(options);
  tenlift_model_free(model);

  // tenlift allocates this output.
  float x[] = {0.5f, 1, 2, -1, 3, 3};
  DLTensor input = matrix(x, (int64_t[]){2, 3});
  DLManagedTensor *output;
  check(tenlift_program_call(program, &input, 1, &output, 1));
  const float *y = output->dl_tensor.data;
  printf("%.3f %.3f %.3f %.3f\n", y[0], y[1], y[2], y[3]);
  output->deleter(output);

  // A prepared context calls into the host's own memory, at any size up to the one that it was prepared for.
  TenliftContext *context;
  float row[2];
  DLTensor one_row = matrix(x + 3, (int64_t[]){1, 3}), into = matrix(row, (int64_t[]){1, 2});
  check(tenlift_context_new(program, &context));
  check(tenlift_context_prepare(context, 0, &input, 1));
  check(tenlift_context_call_into(context, 0, &one_row, 1, &into, 1));
  printf("%.3f %.3f after %d rows\n", row[0], row[1], (int)rows);

  tenlift_context_free(context);
  tenlift_program_free(program);
  return 0;
}
