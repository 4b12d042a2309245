graph overlap_add(%x: f32[N, 4, 3]) {
  %y = overlap_add(%x, 9, stride=2)
  return %y
}
