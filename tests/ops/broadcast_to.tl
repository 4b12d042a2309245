graph broadcast_to(%x: f32[3, 1]) {
  %y = broadcast_to(%x, [2, 3, 5])
  return %y
}
