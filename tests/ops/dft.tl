graph dft(%x: f32[N, 5, 2]) {
  %y = dft(%x)
  return %y
}
