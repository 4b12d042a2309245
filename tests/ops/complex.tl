# reference: torch.complex(x, y)
graph complex(%x: f32[3, N], %y: f32[N]) {
  %z = complex(%x, %y)
  return %z
}
