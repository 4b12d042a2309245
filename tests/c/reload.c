// Loads the library, runs a program on two threads and unloads it, over and over, as the host of a plug-in does.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <tenlift.h>
#include <unistd.h>

#define CALL(function, ...) ((__typeof__(function) *)dlsym(library, #function))(__VA_ARGS__)
#define REQUIRE(condition) \
  do { if (!(condition)) { printf("line %d\n", __LINE__); exit(1); } } while (0)

enum { LENGTH = 1 << 19, ROUNDS = 20 };
static float x[LENGTH], y[LENGTH];

static void *use(void *path) {
  const char *text = "graph f(%x: f32[N]) { %y = exp(%x) return %y }";
  void *library = dlopen(path, RTLD_NOW);
  TenliftModel *model;
  TenliftOptions *options;
  TenliftProgram *program;
  int64_t length = LENGTH;
  DLTensor in = {.data = x, .device = {kDLCPU, 0}, .ndim = 1, .dtype = {kDLFloat, 32, 1}, .shape = &length}, out = in;
  out.data = y;
  y[LENGTH - 1] = 0;
  REQUIRE(library);
  REQUIRE(!CALL(tenlift_model_from_bytes, text, strlen(text), &model));
  REQUIRE(!CALL(tenlift_options_new, &options) && !CALL(tenlift_options_set_threads, options, 2));
  REQUIRE(!CALL(tenlift_compile, model, options, &program));
  REQUIRE(!CALL(tenlift_program_call_into, program, &in, 1, &out, 1) && y[LENGTH - 1] == 1);
  CALL(tenlift_program_free, program);
  CALL(tenlift_options_free, options);
  CALL(tenlift_model_free, model);
  REQUIRE(!dlclose(library));
  return NULL;
}

int main(int count, char **arguments) {
  size_t held = 0;
  REQUIRE(count == 2);
  for (int round = 0; round < ROUNDS; round++) {
    // The thread ends after the library has gone, and must not call back into it then.
    pthread_t thread;
    REQUIRE(!pthread_create(&thread, NULL, use, arguments[1]) && !pthread_join(thread, NULL));
    if (round == ROUNDS / 2) held = mallinfo2().uordblks;
  }
  size_t now = mallinfo2().uordblks;
  if (now > held + 16384) printf("%zu bytes were left\n", now - held);

  // No worker is left. A thread that has been joined may still be listed for a moment.
  struct stat tasks;
  for (int tries = 0; !stat("/proc/self/task", &tasks) && tasks.st_nlink > 3; tries++) {
    REQUIRE(tries < 1000);
    usleep(1000);
  }

  // A fork does not call into a library that has gone.
  int status;
  if (fork() == 0) _exit(0);
  REQUIRE(wait(&status) > 0 && status == 0);
  return 0;
}
