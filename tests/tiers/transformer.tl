graph g(%x: f32[1, 13, 72]) {
  %in = weight f32[72, 216]
  %out = weight f32[72, 72]
  %up = weight f32[72, 150]
  %bias = weight f32[150]
  %down = weight f32[150, 72]
  %all = matmul(%x, %in)
  %scaled = multiply(%all, 0.4)
  %split = reshape(%scaled, [1, 13, 3, 3, 24])
  %heads = permute_dims(%split, [2, 0, 3, 1, 4])
  %q = select(%heads, axis=0, index=0)
  %k = select(%heads, axis=0, index=1)
  %v = select(%heads, axis=0, index=2)
  %attended = attention(%q, %k, %v, causal=true)
  %tokens = permute_dims(%attended, [0, 2, 1, 3])
  %joined = reshape(%tokens, [1, 13, 72])
  %mixed = matmul(%joined, %out)
  %first = add(%x, %mixed)
  %normal = layer_norm(%first)
  %hidden = matmul(%normal, %up)
  %biased = add(%hidden, %bias)
  %active = gelu(%biased)
  %back = matmul(%active, %down)
  %second = add(%normal, %back)
  %y = layer_norm(%second)
  return %y
}
