graph g(%x: f32[2, 3, 23, 21]) {
  %stem = weight f32[24, 3, 5, 5]
  %wide = weight f32[72, 24, 3, 3]
  %each = weight f32[72, 1, 3, 3]
  %mix = weight f32[40, 72, 1, 1]
  %head = weight f32[40, 10]
  %a = convolution(%x, %stem, stride=[2], padding=[2])
  %b = relu(%a)
  %c = max_pool(%b, [2, 2], stride=[1])
  %d = convolution(%c, %wide, padding=[1])
  %e = multiply(%d, 0.02)
  %f = gelu(%e)
  %g = convolution(%f, %each, padding=[1], groups=72)
  %h = tanh(%g)
  %i = convolution(%h, %mix)
  %j = relu(%i)
  %k = mean(%j, axis=[2, 3])
  %y = matmul(%k, %head)
  return %y
}
