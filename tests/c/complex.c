// Passes C's own complex numbers in and out.
#include <complex.h>
#include <string.h>
#include <tenlift.h>

int main(void) {
  const char *text = "graph f(%z: c128[N]) { %y = mul(%z, %z) return %y }";
  double complex z[] = {1 + 2 * I, -I}, y[2];
  int64_t length = 2;
  DLTensor in = {.data = z, .device = {kDLCPU, 0}, .ndim = 1, .dtype = {kDLComplex, 128, 1}, .shape = &length};
  DLTensor out = in;
  TenliftModel *model;
  TenliftOptions *options;
  TenliftProgram *program;
  out.data = y;
  if (tenlift_model_from_bytes(text, strlen(text), &model) || tenlift_options_new(&options)) return 1;
  if (tenlift_compile(model, options, &program) || tenlift_program_call_into(program, &in, 1, &out, 1)) return 2;
  return y[0] == -3 + 4 * I && y[1] == -1 ? 0 : 3;
}
