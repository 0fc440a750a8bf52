; Whether an Arm CPU has dot products: bits 44 to 47 of ID_AA64ISAR0_EL1. Linux answers for a program that may not read it.

declare i64 @llvm.read_volatile_register.i64(metadata)

define internal i1 @cpu_suffices() $baseline {
  %isar0 = call i64 @llvm.read_volatile_register.i64(metadata !{!"3:0:0:6:0"})
  %field = and i64 %isar0, u0xF00000000000
  %present = icmp ne i64 %field, 0
  ret i1 %present
}
