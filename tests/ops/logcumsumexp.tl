# reference: torch.logcumsumexp(x, -1)
graph logcumsumexp(%x: f32[3, N]) {
  %y = logcumsumexp(%x)
  return %y
}
