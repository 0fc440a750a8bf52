; Whether the CPU has the features, by what Linux says.

declare i64 @getauxval(i64)

define internal i1 @cpu_suffices() $baseline {
  %hwcap = call i64 @getauxval(i64 $at_hwcap)
  %present = and i64 %hwcap, $wanted
  %complete = icmp eq i64 %present, $wanted
  ret i1 %complete
}
