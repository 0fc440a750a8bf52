; NEON is always there, only RISC-V's machine mode may ask, and a WebAssembly engine checks as it loads.

define internal i1 @cpu_suffices() $baseline {
  ret i1 true
}
