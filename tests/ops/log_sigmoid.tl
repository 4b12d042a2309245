graph log_sigmoid(%x: f32[3, N]) {
  %y = log_sigmoid(%x)
  return %y
}
