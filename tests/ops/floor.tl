graph floor(%x: f32[3, N]) {
  %y = floor(%x)
  return %y
}
