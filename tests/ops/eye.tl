graph eye(%x: f32[3, N]) {
  %y = eye(3, N, k=1)
  return %y
}
