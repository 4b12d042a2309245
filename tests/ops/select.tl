graph select(%x: f32[2, 3, N]) {
  %y = select(%x, axis=1, index=-1)
  return %y
}
