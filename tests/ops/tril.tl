graph tril(%x: f32[2, 3, N]) {
  %y = tril(%x, k=1)
  return %y
}
