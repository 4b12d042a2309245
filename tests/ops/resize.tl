graph resize(%x: f32[N, 5]) {
  %y = resize(%x, 8, mode=linear)
  return %y
}
