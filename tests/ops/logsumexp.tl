graph logsumexp(%x: f32[3, N]) {
  %y = logsumexp(%x, 1)
  return %y
}
