# The channels go last after the first convolution, and come back in the last.
# launches: 4
graph g(%x: f32[N, 3, 21, 17]) {
  %first = weight f32[16, 3, 5, 5]
  %second = weight f32[24, 16, 3, 3]
  %a = convolution(%x, %first, stride=[2], padding=[2])
  %r = relu(%a)
  %p = max_pool(%r, [2, 2], stride=[1])
  %b = convolution(%p, %second)
  return %b
}
