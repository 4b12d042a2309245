# reference: torch.complex(x, y).angle()
graph angle(%x: f32[3, N], %y: f32[N]) {
  %c = complex(%x, %y)
  %z = angle(%c)
  return %z
}
