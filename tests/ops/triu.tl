graph triu(%x: f32[2, 3, N]) {
  %y = triu(%x, k=-1)
  return %y
}
