# Padding along two axes is one copy.
# launches: 1, snapshot
graph g(%x: f32[20, 9, 30]) {
  %y = pad(%x, before=[2, 0], after=[1, 3], mode="reflect")
  return %y
}
