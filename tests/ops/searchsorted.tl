# reference: torch.searchsorted(x.sort().values, v)
graph searchsorted(%x: f32[3, N], %v: f32[3, 4]) {
  %sorted = sort(%x)
  %y = searchsorted(%sorted, %v)
  return %y
}
