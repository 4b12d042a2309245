# The batch may be 1, so the product does not enter the loop of the small sum, which would leave it one thread.
# launches: 2
graph g(%mask: f32[B, 1, 1, 16], %cache: f32[B, 3, 100, 64]) {
  %count = sum(%mask, axis=-1, keepdims=true)
  %y = multiply(%cache, %count)
  return %y
}
