; What the pool needs of the architecture. The floating-point mode says how to round, and whether to flush to zero.

declare void @llvm.x86.sse2.pause()
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)

define internal void @pause() {
  call void @llvm.x86.sse2.pause()
  ret void
}

; MXCSR without its six lowest bits, which are exceptions that have occurred.
define internal i64 @float_mode() {
  %place = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %place)
  %register = load i32, ptr %place
  %controls = and i32 %register, -64
  %mode = zext i32 %controls to i64
  ret i64 %mode
}

define internal void @set_float_mode(i64 %mode) {
  %place = alloca i64
  store i64 %mode, ptr %place
  call void @llvm.x86.sse.ldmxcsr(ptr %place)
  ret void
}
