# reference: x[:, x[0] > 0][:, :3]
graph compress(%x: f32[3, N]) {
  %first = select(%x, axis=0, index=0)
  %keep = greater(%first, 0)
  %y = compress(%keep, %x, axis=1, size=3)
  return %y
}
