graph pad(%x: f32[3, N]) {
  %y = pad(%x, 1, before=[-1, 2], after=[1, 3])
  return %y
}
