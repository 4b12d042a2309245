# The siblings read the input once, sweeping whole rows.
# launches: 3, snapshot
graph g(%x: f32[520, 260]) {
  %square = multiply(%x, %x)
  %first = sum(%x, axis=0)
  %second = sum(%square, axis=0)
  return %first, %second
}
