; The driver as Python calls it. Its arguments are a tuple of NumPy arrays. Macros in every extension module compile to
; the offsets of a tuple's items and of an array's data, so those are fixed. Following them here saves a microsecond for
; each array.

define internal i64 @argument(ptr %tuple, i64 %position) {
  %items = getelementptr i8, ptr %tuple, i64 $tuple_items
  %item = getelementptr ptr, ptr %items, i64 %position
  %array = load ptr, ptr %item
  %field = getelementptr i8, ptr %array, i64 $array_data
  %data = load i64, ptr %field
  ret i64 %data
}

define internal i64 @imported(ptr %tuple, i64 %address) {
  ret i64 %address
}

define internal i64 @ticks() {
  %now = call i64 @nanoseconds(i32 $coarse_clock)
  ret i64 %now
}

define i64 @tilewright_drive(ptr %script, ptr %arguments, ptr %arena, i64 %capacity) {
  %result = call i64 @drive(ptr %script, ptr %arguments, ptr %arena, i64 %capacity, i1 false)
  ret i64 %result
}

define i64 @tilewright_resume(ptr %script, ptr %arguments, ptr %arena, i64 %capacity) {
  %result = call i64 @drive(ptr %script, ptr %arguments, ptr %arena, i64 %capacity, i1 true)
  ret i64 %result
}
