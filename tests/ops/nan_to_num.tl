graph nan_to_num(%x: f32[3, N]) {
  %y = nan_to_num(%x, nan=1.0, posinf=100.0)
  return %y
}
