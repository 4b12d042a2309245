# Reshapes and transposes on the way into and out of attention are never copied.
# launches: 3
graph g(%x: f32[B, S, 24], %mask: f32[B, 1, 1, S]) {
  %w = weight f32[24, 72]
  %out = weight f32[24, 24]
  %all = matmul(%x, %w)
  %split = reshape(%all, [B, S, 3, 2, 12])
  %heads = permute_dims(%split, [2, 0, 3, 1, 4])
  %q = select(%heads, axis=0, index=0)
  %k = select(%heads, axis=0, index=1)
  %v = select(%heads, axis=0, index=2)
  %s = matmul(%q, %k, transpose_b=true)
  %m = add(%s, %mask)
  %p = softmax(%m, axis=-1)
  %o = matmul(%p, %v)
  %t = permute_dims(%o, [0, 2, 1, 3])
  %j = reshape(%t, [B, S, 24])
  %y = matmul(%j, %out)
  return %y
}
