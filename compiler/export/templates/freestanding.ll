; The entry points for no system at all: the caller brings the weights and the arena.

; For the driver, in place of the pool and the C library.
define internal i32 @launch(ptr %kernel, ptr %buffers, ptr %sizes, i64 %first, i64 %end, i64 %least, i64 %threads,
                            ptr %scratch, i64 %stride) {
entry:
  %any = icmp sgt i64 %end, %first
  br i1 %any, label %run, label %nothing
run:
  %status = call i32 %kernel(ptr %buffers, ptr %sizes, i64 %first, i64 %end, ptr %scratch)
  ret i32 %status
nothing:
  ret i32 0
}

define internal i64 @nanoseconds(i32 %clock) {
  ret i64 0
}

; The number of this run, which has to stand in for entropy too.
define internal [2 x i64] @draw(ptr %counter) {
  %run = load i64, ptr %counter
  %runs = add i64 %run, 1
  store i64 %runs, ptr %counter
  %one = insertvalue [2 x i64] poison, i64 %run, 0
  %both = insertvalue [2 x i64] %one, i64 %run, 1
  ret [2 x i64] %both
}

; Front to back. With a mask of 0, it reads the source's first 16 bytes over and over.
define internal void @fill(ptr %target, ptr %source, i64 %bytes, i64 %mask) {
entry:
  %whole = and i64 %bytes, -16
  br label %look
look:
  %done = phi i64 [0, %entry], [%after.vector, %vector], [%after.byte, %byte]
  %offset = and i64 %done, %mask
  %from = getelementptr i8, ptr %source, i64 %offset
  %to = getelementptr i8, ptr %target, i64 %done
  %much = icmp slt i64 %done, %whole
  br i1 %much, label %vector, label %rest
vector:
  %sixteen = load <16 x i8>, ptr %from, align 1
  store <16 x i8> %sixteen, ptr %to, align 1
  %after.vector = add i64 %done, 16
  br label %look
rest:
  %some = icmp slt i64 %done, %bytes
  br i1 %some, label %byte, label %return
byte:
  %one = load i8, ptr %from
  store i8 %one, ptr %to
  %after.byte = add i64 %done, 1
  br label %look
return:
  ret void
}

@zeros = private constant [16 x i8] zeroinitializer

define internal void @copy(ptr %target, ptr %source, i64 %bytes) {
  call void @fill(ptr %target, ptr %source, i64 %bytes, i64 -1)
  ret void
}

define internal void @clear(ptr %target, i64 %bytes) {
  call void @fill(ptr %target, ptr @zeros, i64 %bytes, i64 0)
  ret void
}

define i32 @${name}_init(ptr %model, ptr %weights, i64 %bytes) $baseline {
entry:
  %has.model = icmp ne ptr %model, null
  br i1 %has.model, label %start, label %bad
start:
  %counter = getelementptr i64, ptr %model, i64 $draws
  store i64 0, ptr %counter
  store i64 0, ptr %model
  %address = ptrtoint ptr %weights to i64
  %excess = and i64 %address, $alignment_mask
  %is.aligned = icmp eq i64 %excess, 0
  %has.weights = icmp ne i64 %address, 0
  %usable = and i1 %is.aligned, %has.weights
  br i1 %usable, label %ask, label %bad
ask:
  %suffices = call i1 @cpu_suffices()
  br i1 %suffices, label %check, label %lacking
check:
  %status = call i32 @check_weights(ptr %weights, i64 %bytes)
  %fine = icmp eq i32 %status, $OK
  %kept = select i1 %fine, i64 %address, i64 0
  store i64 %kept, ptr %model
  ret i32 %status
lacking:
  ret i32 $WRONG_CPU
bad:
  ret i32 $BAD_ARGUMENT
}

define i32 @${name}_run_in(ptr %model, ptr %inputs, ptr %outputs, ptr %arena, i64 %bytes) $baseline {
entry:
  %notes = alloca [$note_words x i64]
  %chosen = alloca ptr
  %has.arena = icmp ne ptr %arena, null
  br i1 %has.arena, label %bind, label %refuse
bind:
  %bound = call i32 @prepare(ptr %model, i64 2, ptr %inputs, ptr %outputs, ptr %notes, ptr %chosen)
  %fine = icmp eq i32 %bound, $OK
  br i1 %fine, label %measure, label %refuse
measure:
  %needed = load i64, ptr %notes
  %enough = icmp sge i64 %bytes, %needed
  br i1 %enough, label %execute, label %refuse
execute:
  %variant = load ptr, ptr %chosen
  %status = call i32 @advance(ptr %variant, ptr %inputs, ptr %outputs, ptr %notes, ptr %arena, i64 %bytes)
  %short = icmp eq i32 %status, $NO_MEMORY
  %small = icmp eq i32 %status, $SMALL_BUFFER
  %comes.again = or i1 %short, %small
  br i1 %comes.again, label %ask, label %return
ask:
  %wanted = load i64, ptr %notes
  store i64 %wanted, ptr %arena, align 1
  br i1 $draws, label %undraw, label %return
undraw:
  %counter = getelementptr i64, ptr %model, i64 1
  %run.place = getelementptr i64, ptr %notes, i64 $draws_note
  %run = load i64, ptr %run.place
  store i64 %run, ptr %counter
  br label %return
return:
  ret i32 %status
refuse:
  %reason = phi i32 [$BAD_ARGUMENT, %entry], [%bound, %bind], [$NO_MEMORY, %measure]
  ret i32 %reason
}
