# reference: y * x * 2
graph complex_part(%x: f32[3, N], %y: f32[N]) {
  %c = complex(%x, %y)
  %s = square(%c)
  %z = complex_part(%s, imaginary=true)
  return %z
}
