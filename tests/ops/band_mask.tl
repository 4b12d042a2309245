graph band_mask(%count: i32[2], %x: f32[N, 5]) {
  %y = band_mask(-1, 2, %count, rows=N, columns=5)
  return %y
}
