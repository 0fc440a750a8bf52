; The driver: a small register machine that runs a whole region in one call. `Op` in build/driver.py describes its
; instructions. Whoever embeds it defines @argument and @imported for the instructions of those names, @ticks for POLL,
; and the pool's @launch, @nanoseconds, @copy and @clear.

declare double @llvm.fabs.f64(double)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

; Returns 0, a fault, OVERFLOW, PAUSED, or minus the bytes of arena that it needs, in which case it has launched
; nothing. After a pause, a call that `resumes` goes on from there.
define internal i64 @drive(ptr %script, ptr %arguments, ptr %arena, i64 %capacity, i1 %resumes) {
entry:
  %unclocked = alloca i64
  %started = alloca i64
  %header = load [2 x i64], ptr %script
  %frame = extractvalue [2 x i64] %header, 0
  %cramped = icmp sgt i64 %frame, %capacity
  br i1 %cramped, label %short, label %start
short:
  %needed = phi i64 [%frame, %entry], [%reserve.a, %RESERVE]
  %request = sub i64 0, %needed
  ret i64 %request
start:
  %ARENA = getelementptr i64, ptr %arena, i64 $ARENA
  %SCRATCH = getelementptr i64, ptr %arena, i64 $SCRATCH
  %SCRATCH_STRIDE = getelementptr i64, ptr %arena, i64 $SCRATCH_STRIDE
  %CLOCK = getelementptr i64, ptr %arena, i64 $CLOCK
  %RESUME = getelementptr i64, ptr %arena, i64 $RESUME
  %arena.word = ptrtoint ptr %arena to i64
  store i64 %arena.word, ptr %ARENA
  %block = extractvalue [2 x i64] %header, 1
  %buffers = getelementptr i8, ptr %arena, i64 %block
  %beginning = getelementptr i64, ptr %script, i64 $header_words
  %paused = load ptr, ptr %RESUME
  %first = select i1 %resumes, ptr %paused, ptr %beginning
  store i64 0, ptr %unclocked
  store i64 0, ptr %started
  br label %fetch
next:
  br label %fetch
fetch:
  %pc = phi ptr [%first, %start], [%following, %next], [%jump.target, %JUMP], [%launch.end, %call]
  %op.at = getelementptr i64, ptr %pc, i64 0
  %op = load i64, ptr %op.at
  %d.at = getelementptr i64, ptr %pc, i64 1
  %d = load i64, ptr %d.at
  %a.at = getelementptr i64, ptr %pc, i64 2
  %a = load i64, ptr %a.at
  %b.at = getelementptr i64, ptr %pc, i64 3
  %b = load i64, ptr %b.at
  %c.at = getelementptr i64, ptr %pc, i64 4
  %c = load i64, ptr %c.at
  %following = getelementptr i64, ptr %pc, i64 5
  %result = getelementptr i64, ptr %arena, i64 %d
  switch i64 %op, label %RETURN [$cases]
RETURN:
  ret i64 0
SET:
  store i64 %a, ptr %result
  br label %next
ARGUMENT:
  %array = call i64 @argument(ptr %arguments, i64 %a)
  store i64 %array, ptr %result
  br label %next
IMPORT:
  %weight = call i64 @imported(ptr %arguments, i64 %a)
  store i64 %weight, ptr %result
  br label %next
LOAD:
  %load.a.at = getelementptr i64, ptr %arena, i64 %a
  %load.a = load i64, ptr %load.a.at
  %load.base = inttoptr i64 %load.a to ptr
  %load.place = getelementptr i8, ptr %load.base, i64 %b
  %load.value = load i64, ptr %load.place
  store i64 %load.value, ptr %result
  br label %next
LOAD_ADDRESS:
  %address.a.at = getelementptr i64, ptr %arena, i64 %a
  %address.a = load i64, ptr %address.a.at
  %address.base = inttoptr i64 %address.a to ptr
  %address.place = getelementptr i8, ptr %address.base, i64 %b
  %address.pointer = load ptr, ptr %address.place
  %address.value = ptrtoint ptr %address.pointer to i64
  store i64 %address.value, ptr %result
  br label %next
STORE:
  %store.a.at = getelementptr i64, ptr %arena, i64 %a
  %store.a = load i64, ptr %store.a.at
  %store.base = inttoptr i64 %store.a to ptr
  %store.place = getelementptr i8, ptr %store.base, i64 %b
  %store.value = load i64, ptr %result
  store i64 %store.value, ptr %store.place
  br label %next
LOAD_BYTE:
  %byte.a.at = getelementptr i64, ptr %arena, i64 %a
  %byte.a = load i64, ptr %byte.a.at
  %byte.place = inttoptr i64 %byte.a to ptr
  %byte.narrow = load i8, ptr %byte.place
  %byte.value = zext i8 %byte.narrow to i64
  store i64 %byte.value, ptr %result
  br label %next
MULTIPLY_ADD:
  %sum.a.at = getelementptr i64, ptr %arena, i64 %a
  %sum.a = load i64, ptr %sum.a.at
  %sum.b.at = getelementptr i64, ptr %arena, i64 %b
  %sum.b = load i64, ptr %sum.b.at
  %sum.c.at = getelementptr i64, ptr %arena, i64 %c
  %sum.c = load i64, ptr %sum.c.at
  %product = mul i64 %sum.a, %sum.b
  %sum = add i64 %product, %sum.c
  store i64 %sum, ptr %result
  ; A sum that wrapped is 2**64 or more from its estimate. LLVM's own check calls a library on 32-bit targets.
  %sum.a.real = sitofp i64 %sum.a to double
  %sum.b.real = sitofp i64 %sum.b to double
  %sum.c.real = sitofp i64 %sum.c to double
  %sum.real = sitofp i64 %sum to double
  %product.real = fmul double %sum.a.real, %sum.b.real
  %estimate = fadd double %product.real, %sum.c.real
  %error = fsub double %estimate, %sum.real
  %distance = call double @llvm.fabs.f64(double %error)
  %wrapped = fcmp ogt double %distance, 0x43E0000000000000  ; 2**63
  br i1 %wrapped, label %overflow, label %next
overflow:
  ret i64 $OVERFLOW
DIVIDE:
  %divide.a.at = getelementptr i64, ptr %arena, i64 %a
  %divide.a = load i64, ptr %divide.a.at
  %divide.b.at = getelementptr i64, ptr %arena, i64 %b
  %divide.b = load i64, ptr %divide.b.at
  %divisor = call i64 @llvm.smax.i64(i64 %divide.b, i64 1)
  %truncated = sdiv i64 %divide.a, %divisor
  %remainder = srem i64 %divide.a, %divisor
  %borrow = ashr i64 %remainder, 63
  %quotient = add i64 %truncated, %borrow
  store i64 %quotient, ptr %result
  br label %next
LEAST:
  %least.a.at = getelementptr i64, ptr %arena, i64 %a
  %least.a = load i64, ptr %least.a.at
  %least.b.at = getelementptr i64, ptr %arena, i64 %b
  %least.b = load i64, ptr %least.b.at
  %least = call i64 @llvm.smin.i64(i64 %least.a, i64 %least.b)
  store i64 %least, ptr %result
  br label %next
GREATEST:
  %greatest.a.at = getelementptr i64, ptr %arena, i64 %a
  %greatest.a = load i64, ptr %greatest.a.at
  %greatest.b.at = getelementptr i64, ptr %arena, i64 %b
  %greatest.b = load i64, ptr %greatest.b.at
  %greatest = call i64 @llvm.smax.i64(i64 %greatest.a, i64 %greatest.b)
  store i64 %greatest, ptr %result
  br label %next
JUMP:
  %jump.a.at = getelementptr i64, ptr %arena, i64 %a
  %jump.a = load i64, ptr %jump.a.at
  %jump.b.at = getelementptr i64, ptr %arena, i64 %b
  %jump.b = load i64, ptr %jump.b.at
  %jump.target = getelementptr i64, ptr %pc, i64 %d
  %jump.taken = icmp sge i64 %jump.a, %jump.b
  br i1 %jump.taken, label %fetch, label %next
REQUIRE:
  %require.a.at = getelementptr i64, ptr %arena, i64 %a
  %require.a = load i64, ptr %require.a.at
  %unmet = icmp slt i64 %require.a, 0
  br i1 %unmet, label %refuse, label %next
refuse:
  ret i64 %d
RESERVE:
  %reserve.a.at = getelementptr i64, ptr %arena, i64 %a
  %reserve.a = load i64, ptr %reserve.a.at
  %lacking = icmp sgt i64 %reserve.a, %capacity
  br i1 %lacking, label %short, label %next
COPY:
  %copy.a.at = getelementptr i64, ptr %arena, i64 %a
  %copy.a = load i64, ptr %copy.a.at
  %copy.b.at = getelementptr i64, ptr %arena, i64 %b
  %copy.b = load i64, ptr %copy.b.at
  %copy.source = inttoptr i64 %copy.a to ptr
  %copy.target = load ptr, ptr %result
  call void @copy(ptr %copy.target, ptr %copy.source, i64 %copy.b)
  br label %next
ZERO:
  %zero.a.at = getelementptr i64, ptr %arena, i64 %a
  %zero.a = load i64, ptr %zero.a.at
  %zero.target = load ptr, ptr %result
  call void @clear(ptr %zero.target, i64 %zero.a)
  br label %next
LAP:
  %now = call i64 @nanoseconds(i32 $exact_clock)
  %then = load i64, ptr %CLOCK
  store i64 %now, ptr %CLOCK
  %lap = sub i64 %now, %then
  %laps = load ptr, ptr %result
  %lap.place = getelementptr i64, ptr %laps, i64 %a
  %lap.before = load i64, ptr %lap.place
  %lap.after = add i64 %lap.before, %lap
  store i64 %lap.after, ptr %lap.place
  br label %next
POLL:
  %work.at = getelementptr i64, ptr %arena, i64 %a
  %work = load i64, ptr %work.at
  %work.before = load i64, ptr %unclocked
  %work.after = add i64 %work.before, %work
  store i64 %work.after, ptr %unclocked
  %much = icmp uge i64 %work.after, $unclocked_points
  br i1 %much, label %clock, label %next
clock:
  store i64 0, ptr %unclocked
  %polled = call i64 @ticks()
  %known = load i64, ptr %started
  %is.first = icmp eq i64 %known, 0
  %since = select i1 %is.first, i64 %polled, i64 %known
  store i64 %since, ptr %started
  %elapsed = sub i64 %polled, %since
  %due = icmp ugt i64 %elapsed, $pause_after
  br i1 %due, label %pause, label %next
pause:
  store ptr %following, ptr %RESUME
  ret i64 $PAUSED
LAUNCH:
  %grain.at = getelementptr i64, ptr %pc, i64 5
  %grain = load i64, ptr %grain.at
  %threads.at = getelementptr i64, ptr %pc, i64 6
  %threads = load i64, ptr %threads.at
  %from.at = getelementptr i64, ptr %pc, i64 7
  %from = load i64, ptr %from.at
  %count.at = getelementptr i64, ptr %pc, i64 8
  %count = load i64, ptr %count.at
  %listed = getelementptr i64, ptr %pc, i64 9
  br label %gather
gather:
  %position = phi i64 [0, %LAUNCH], [%further, %pass]
  %launch.end = getelementptr i64, ptr %listed, i64 %position
  %gathered = icmp eq i64 %position, %count
  br i1 %gathered, label %call, label %pass
pass:
  %register = load i64, ptr %launch.end
  %argument.at = getelementptr i64, ptr %arena, i64 %register
  %argument = load i64, ptr %argument.at
  %argument.place = getelementptr i64, ptr %buffers, i64 %position
  store i64 %argument, ptr %argument.place
  %further = add i64 %position, 1
  br label %gather
call:
  %begin.at = getelementptr i64, ptr %arena, i64 %from
  %begin = load i64, ptr %begin.at
  %end.at = getelementptr i64, ptr %arena, i64 %b
  %end = load i64, ptr %end.at
  %kernel = inttoptr i64 %a to ptr
  %sizes = getelementptr i64, ptr %buffers, i64 %c
  %scratch = load ptr, ptr %SCRATCH
  %stride = load i64, ptr %SCRATCH_STRIDE
  %status = call i32 @launch(ptr %kernel, ptr %buffers, ptr %sizes, i64 %begin, i64 %end, i64 %grain, i64 %threads,
                             ptr %scratch, i64 %stride)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %fetch, label %fault
fault:
  %fault.launch = shl i64 %d, 32
  %fault.status = zext i32 %status to i64
  %fault.both = or i64 %fault.launch, %fault.status
  ret i64 %fault.both
}
