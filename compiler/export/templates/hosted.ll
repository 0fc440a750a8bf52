; The entry points for a system with a C library: they read the weights from a file, and keep arenas.

; The address of the weights, the number of runs, arenas that are idle, and when runs last overlapped, or 0. An arena
; starts with its size.
%model = type { i64, i64, [$idle_arenas x ptr], i64 }

@follows_forks = internal global i32 0

declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @madvise(ptr, i64, i32)
declare ptr @fopen(ptr, ptr)
declare i64 @fread(ptr, i64, i64, ptr)
declare i32 @ferror(ptr)
declare i32 @fclose(ptr)
declare i32 @getentropy(ptr, i64)
declare i32 @pthread_atfork(ptr, ptr, ptr)

@read_only = private constant [4 x i8] c"rbe\00"

; On huge pages where the system has them, or null.
define internal ptr @allocate(i64 %bytes) {
entry:
  %place = alloca ptr
  %large = icmp uge i64 %bytes, $huge_page
  %boundary = select i1 %large, i64 $huge_page, i64 $alignment
  %error = call i32 @posix_memalign(ptr %place, i64 %boundary, i64 %bytes)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %none, label %allocated
allocated:
  %memory = load ptr, ptr %place
  br i1 %large, label %advise, label %return
advise:
  call i32 @madvise(ptr %memory, i64 %bytes, i32 $madv_hugepage)
  br label %return
return:
  ret ptr %memory
none:
  ret ptr null
}

define internal i32 @read_weights(ptr %path, ptr %weights) {
entry:
  %file = call ptr @fopen(ptr %path, ptr @read_only)
  %opened = icmp ne ptr %file, null
  br i1 %opened, label %read, label %unreadable
read:
  %bytes = call i64 @fread(ptr %weights, i64 1, i64 $weights_bytes, ptr %file)
  %error = call i32 @ferror(ptr %file)
  call i32 @fclose(ptr %file)
  %fine = icmp eq i32 %error, 0
  br i1 %fine, label %check, label %unreadable
check:
  %status = call i32 @check_weights(ptr %weights, i64 %bytes)
  ret i32 %status
unreadable:
  ret i32 $UNREADABLE_WEIGHTS
}

; The number of this run, and entropy.
define internal [2 x i64] @draw(ptr %counter) {
  %run = atomicrmw add ptr %counter, i64 1 monotonic
  %place = alloca i64
  store i64 %run, ptr %place
  call i32 @getentropy(ptr %place, i64 7)
  %entropy = load i64, ptr %place
  %one = insertvalue [2 x i64] poison, i64 %run, 0
  %both = insertvalue [2 x i64] %one, i64 %entropy, 1
  ret [2 x i64] %both
}

define internal void @follow_forks() {
entry:
  %before = atomicrmw xchg ptr @follows_forks, i32 1 monotonic
  %first = icmp eq i32 %before, 0
  br i1 %first, label %register, label %return
register:
  call i32 @pthread_atfork(ptr null, ptr null, ptr @tilewright_forget_workers)
  br label %return
return:
  ret void
}

define i32 @${name}_open(ptr %result, ptr %path) $baseline {
entry:
  %has.result = icmp ne ptr %result, null
  br i1 %has.result, label %start, label %bad
start:
  store ptr null, ptr %result
  %has.path = icmp ne ptr %path, null
  br i1 %has.path, label %ask, label %bad
ask:
  %suffices = call i1 @cpu_suffices()
  br i1 %suffices, label %allocate, label %lacking
allocate:
  %model = call ptr @calloc(i64 1, i64 ptrtoint (ptr getelementptr (%model, ptr null, i64 1) to i64))
  %weights = call ptr @allocate(i64 $weights_bytes)
  %has.model = icmp ne ptr %model, null
  %has.weights = icmp ne ptr %weights, null
  %allocated = and i1 %has.model, %has.weights
  br i1 %allocated, label %read, label %undo
read:
  %outcome = call i32 @read_weights(ptr %path, ptr %weights)
  %fine = icmp eq i32 %outcome, $OK
  br i1 %fine, label %finish, label %undo
finish:
  call void @follow_forks()
  store ptr %weights, ptr %model
  store ptr %model, ptr %result
  ret i32 $OK
undo:
  %status = phi i32 [$NO_MEMORY, %allocate], [%outcome, %read]
  call void @free(ptr %weights)
  call void @free(ptr %model)
  ret i32 %status
lacking:
  ret i32 $WRONG_CPU
bad:
  ret i32 $BAD_ARGUMENT
}

; An idle arena of at least this size, or a new one with room to spare, since a decoder asks for more at each step.
define internal ptr @take_arena(ptr %model, i64 %bytes) {
entry:
  br label %look
look:
  %number = phi i64 [0, %entry], [%following, %empty]
  %slot = getelementptr %model, ptr %model, i64 0, i32 2, i64 %number
  %idle = atomicrmw xchg ptr %slot, ptr null acquire
  %found = icmp ne ptr %idle, null
  br i1 %found, label %measure, label %empty
empty:
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, $idle_arenas
  br i1 %more, label %look, label %new
measure:
  %size = load i64, ptr %idle
  %enough = icmp uge i64 %size, %bytes
  br i1 %enough, label %return, label %new
new:
  call void @free(ptr %idle)
  %spare = lshr i64 %bytes, 2
  %roomy = add i64 %bytes, %spare
  %whole = add i64 %roomy, 8
  %arena = call ptr @allocate(i64 %whole)
  %failed = icmp eq ptr %arena, null
  br i1 %failed, label %return, label %label
label:
  store i64 %roomy, ptr %arena
  br label %return
return:
  %taken = phi ptr [%idle, %measure], [null, %new], [%arena, %label]
  ret ptr %taken
}

define internal void @free_arenas(ptr %model, i64 %first) {
entry:
  br label %drop
drop:
  %number = phi i64 [%first, %entry], [%following, %drop]
  %slot = getelementptr %model, ptr %model, i64 0, i32 2, i64 %number
  %arena = atomicrmw xchg ptr %slot, ptr null acquire
  call void @free(ptr %arena)
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, $idle_arenas
  br i1 %more, label %drop, label %return
return:
  ret void
}

; Once runs have not overlapped for a while, all arenas but the first are given back.
define internal void @leave_arena(ptr %model, ptr %arena) {
entry:
  %overlap = getelementptr %model, ptr %model, i64 0, i32 3
  br label %offer
offer:
  %number = phi i64 [0, %entry], [%following, %taken]
  %slot = getelementptr %model, ptr %model, i64 0, i32 2, i64 %number
  %swap = cmpxchg ptr %slot, ptr null, ptr %arena release monotonic
  %left = extractvalue { ptr, i1 } %swap, 1
  br i1 %left, label %placed, label %taken
taken:
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, $idle_arenas
  br i1 %more, label %offer, label %drop
drop:
  call void @free(ptr %arena)
  br label %return
placed:
  %then = load atomic i64, ptr %overlap monotonic, align 8
  %either = or i64 %number, %then
  %alone = icmp eq i64 %either, 0
  br i1 %alone, label %return, label %time
time:
  %now = call i64 @nanoseconds(i32 $clock)
  %crowded = icmp ne i64 %number, 0
  br i1 %crowded, label %note, label %wait
note:
  store atomic i64 %now, ptr %overlap monotonic, align 8
  br label %return
wait:
  %quiet = sub i64 %now, %then
  %over = icmp sgt i64 %quiet, $idle_nanoseconds
  br i1 %over, label %give.back, label %return
give.back:
  store atomic i64 0, ptr %overlap monotonic, align 8
  call void @free_arenas(ptr %model, i64 1)
  br label %return
return:
  ret void
}

; A run that asks for larger buffers gives its number back, so that the next draws the same for a seed.
define internal void @undraw(ptr %model, ptr %notes, i32 %status) {
entry:
  %comes.again = icmp eq i32 %status, $SMALL_BUFFER
  %needed = and i1 %comes.again, $draws
  br i1 %needed, label %undo, label %return
undo:
  %counter = getelementptr i64, ptr %model, i64 1
  %run.place = getelementptr i64, ptr %notes, i64 $draws_note
  %run = load i64, ptr %run.place
  %runs = add i64 %run, 1
  cmpxchg ptr %counter, i64 %runs, i64 %run monotonic monotonic
  br label %return
return:
  ret void
}

define i32 @${name}_run_until(ptr %model, ptr %inputs, ptr %outputs, ptr %stop) $baseline {
entry:
  %notes = alloca [$note_words x i64]
  %chosen = alloca ptr
  %bound = call i32 @prepare(ptr %model, i64 2, ptr %inputs, ptr %outputs, ptr %notes, ptr %chosen)
  %stop.place = getelementptr i64, ptr %notes, i64 $stop_note
  store ptr %stop, ptr %stop.place
  %fine = icmp eq i32 %bound, $OK
  br i1 %fine, label %take, label %refuse
take:
  %bytes = load i64, ptr %notes
  %arena = call ptr @take_arena(ptr %model, i64 %bytes)
  %taken = icmp ne ptr %arena, null
  br i1 %taken, label %execute, label %refuse
execute:
  %variant = load ptr, ptr %chosen
  %size = load i64, ptr %arena
  %room = getelementptr i64, ptr %arena, i64 1
  %status = call i32 @advance(ptr %variant, ptr %inputs, ptr %outputs, ptr %notes, ptr %room, i64 %size)
  call void @leave_arena(ptr %model, ptr %arena)
  %needed = load i64, ptr %notes
  %short = icmp eq i32 %status, $NO_MEMORY
  %larger = icmp sgt i64 %needed, %size
  %again = and i1 %short, %larger
  br i1 %again, label %take, label %return
return:
  call void @undraw(ptr %model, ptr %notes, i32 %status)
  ret i32 %status
refuse:
  %reason = phi i32 [%bound, %entry], [$NO_MEMORY, %take]
  ret i32 %reason
}

define i32 @${name}_run(ptr %model, ptr %inputs, ptr %outputs) $baseline {
  %status = call i32 @${name}_run_until(ptr %model, ptr %inputs, ptr %outputs, ptr null)
  ret i32 %status
}

define void @${name}_close(ptr %model) $baseline {
entry:
  %open = icmp ne ptr %model, null
  br i1 %open, label %finish, label %return
finish:
  call void @free_arenas(ptr %model, i64 0)
  %weights = load ptr, ptr %model
  call void @free(ptr %weights)
  call void @free(ptr %model)
  br label %return
return:
  ret void
}
