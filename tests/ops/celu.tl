# reference: torch.nn.functional.celu(x, 2.0)
graph celu(%x: f32[3, N]) {
  %y = celu(%x, alpha=2.0)
  return %y
}
