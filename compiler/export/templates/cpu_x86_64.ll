; Whether the CPU has the features: `X86_BITS` in runtime/host.py names these registers.

define internal void @cpuid(i32 %leaf, i32 %subleaf, ptr %registers) naked $baseline prologue $cpuid {
  unreachable
}

; EAX, EBX or ECX. A leaf that the CPU lacks gives 0.
define internal i32 @cpu_register(i32 %leaf, i32 %subleaf, i32 %which) $baseline {
  %registers = alloca [4 x i32]
  call void @cpuid(i32 0, i32 0, ptr %registers)
  %leaves = load i32, ptr %registers
  call void @cpuid(i32 %leaf, i32 %subleaf, ptr %registers)
  %place = getelementptr i32, ptr %registers, i32 %which
  %value = load i32, ptr %place
  %known = icmp ule i32 %leaf, %leaves
  %answer = select i1 %known, i32 %value, i32 0
  ret i32 %answer
}

declare i64 @llvm.x86.xgetbv(i32)

define internal i32 @saved_registers(i32 %ecx1) nounwind "target-features"="+xsave" {
entry:
  %osxsave = and i32 %ecx1, $osxsave
  %enabled = icmp ne i32 %osxsave, 0
  br i1 %enabled, label %ask, label %none
ask:
  %wide = call i64 @llvm.x86.xgetbv(i32 0)
  %xcr0 = trunc i64 %wide to i32
  ret i32 %xcr0
none:
  ret i32 0
}

define internal i1 @cpu_suffices() $baseline {
  %ecx1 = call i32 @cpu_register(i32 1, i32 0, i32 2)
  %ebx7 = call i32 @cpu_register(i32 7, i32 0, i32 1)
  %ecx7 = call i32 @cpu_register(i32 7, i32 0, i32 2)
  %eax7.1 = call i32 @cpu_register(i32 7, i32 1, i32 0)
  %xcr0 = call i32 @saved_registers(i32 %ecx1)
  %one = insertelement <5 x i32> poison, i32 %ecx1, i32 0
  %two = insertelement <5 x i32> %one, i32 %ebx7, i32 1
  %three = insertelement <5 x i32> %two, i32 %ecx7, i32 2
  %four = insertelement <5 x i32> %three, i32 %eax7.1, i32 3
  %all = insertelement <5 x i32> %four, i32 %xcr0, i32 4
  %present = and <5 x i32> %all, <$wanted>
  %each = icmp eq <5 x i32> %present, <$wanted>
  %bits = bitcast <5 x i1> %each to i5
  %complete = icmp eq i5 %bits, -1
  ret i1 %complete
}
