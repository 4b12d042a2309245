# The reductions are spread over threads, within the one kernel.
# launches: 1
graph g(%x: f32[70001]) {
  %p = softmax(%x, axis=0)
  return %p
}
