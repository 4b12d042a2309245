# reference: torch.nn.functional.mish(x)
graph mish(%x: f32[3, N]) {
  %y = mish(%x)
  return %y
}
