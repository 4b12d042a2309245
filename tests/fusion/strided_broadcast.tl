# The operand that every row reads with a stride is copied first.
# launches: 2
graph g(%a: f32[90, 1], %b: f32[70, 5]) {
  %column = select(%b, axis=1, index=3)
  %d = subtract(%a, %column)
  return %d
}
