# reference: torch.nn.functional.hardswish(x)
graph hardswish(%x: f32[3, N]) {
  %y = hardswish(%x)
  return %y
}
