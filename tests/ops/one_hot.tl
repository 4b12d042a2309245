graph one_hot(%indices: i32[N]) {
  %y = one_hot(%indices, 5)
  return %y
}
