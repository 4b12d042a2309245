# reference: tuple(np.unique((x > 0).numpy(), True, True, True, axis=0))
graph unique_all(%x: f32[N, 2]) {
  %signs = greater(%x, 0)
  %values, %indices, %inverse, %counts = unique_all(%signs, axis=0, size=4)
  return %values, %indices, %inverse, %counts
}
