# reference: torch.where(x > 0, x, 0)
graph zero_unused(%x: f32[3, N]) {
  %used = greater(%x, 0)
  %y = zero_unused(%x, %used)
  return %y
}
