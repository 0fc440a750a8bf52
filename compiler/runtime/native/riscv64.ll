; What the pool needs of the architecture. Its pause is an extension, and it never flushes to zero.

define internal void @pause() {
  ret void
}

define internal i64 @float_mode() {
  ret i64 0
}

define internal void @set_float_mode(i64 %mode) {
  ret void
}
