# Groups of 5 channels lie side by side, so each pass runs along all the channels of a pixel.
# launches: 6
graph g(%x: f32[2, 9, 11, 40]) {
  %scale = weight f32[40]
  %image = permute_dims(%x, axes=[0, 3, 1, 2])
  %normal = group_norm(%image, %scale, groups=8)
  %y = permute_dims(%normal, axes=[0, 2, 3, 1])
  return %y
}
