# The inner symbolic axis is spread too, since the outer one may be 1.
# launches: 1
graph g(%x: f32[B, S, 600]) {
  %m = max(%x)
  return %m
}
