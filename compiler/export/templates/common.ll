; What both forms of an export share: the choice of a variant, its run, and the check of the weights.
; A model starts with the address of its weights, which is 0 until those and the CPU have been checked. If it draws
; random numbers, the next word counts its runs.

; One region of a variant: the scripts admit, plan, bind, run and echo, the status before the first fault of each launch,
; the step that follows it, and the one to try if it does not serve what was read. A variant is known by its first step.
%step = type { ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr }

; For the driver. A script's arguments are words, which follow the address of the weights.
define internal i64 @argument(ptr %words, i64 %position) {
  %place = getelementptr [1 x i64], ptr %words, i64 1, i64 %position
  %word = load i64, ptr %place
  ret i64 %word
}

define internal i64 @imported(ptr %words, i64 %offset) {
  %weights = load i64, ptr %words
  %address = add i64 %weights, %offset
  ret i64 %address
}

; Without a system no time passes, so the driver never pauses.
define internal i64 @ticks() {
  %now = call i64 @nanoseconds(i32 $coarse_clock)
  ret i64 %now
}

; Runs one of a variant's small scripts, with its registers on the stack.
define internal i32 @consult(ptr %variant, i64 %which, ptr %inputs, ptr %outputs, ptr %notes) {
  %frame = alloca [$frame_bytes x i8], align 8
  %words = alloca [4 x i64]
  %first = ptrtoint ptr %inputs to i64
  %second = ptrtoint ptr %outputs to i64
  %third = ptrtoint ptr %notes to i64
  %one = insertvalue [4 x i64] zeroinitializer, i64 %first, 1
  %two = insertvalue [4 x i64] %one, i64 %second, 2
  %three = insertvalue [4 x i64] %two, i64 %third, 3
  store [4 x i64] %three, ptr %words
  %place = getelementptr ptr, ptr %variant, i64 %which
  %script = load ptr, ptr %place
  %result = call i64 @drive(ptr %script, ptr %words, ptr %frame, i64 $frame_bytes, i1 false)
  %overflow = icmp slt i64 %result, 0
  %narrow = trunc i64 %result to i32
  %status = select i1 %overflow, i32 $BAD_SHAPE, i32 %narrow
  ret i32 %status
}

; Of the variants that admit the inputs, the one that was tuned nearest to them. Null if there is none.
define internal ptr @choose(ptr %inputs, ptr %notes) {
entry:
  br label %ask
ask:
  %number = phi i64 [0, %entry], [%following, %ask]
  %best = phi ptr [null, %entry], [%chosen, %ask]
  %least = phi i64 [-1, %entry], [%nearest, %ask]
  %listed = getelementptr ptr, ptr @variants, i64 %number
  %variant = load ptr, ptr %listed
  store i64 -1, ptr %notes
  call i32 @consult(ptr %variant, i64 0, ptr %inputs, ptr null, ptr %notes)
  %distance = load i64, ptr %notes
  %better = icmp ult i64 %distance, %least
  %chosen = select i1 %better, ptr %variant, ptr %best
  %nearest = select i1 %better, i64 %distance, i64 %least
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, $variants
  br i1 %more, label %ask, label %return
return:
  ret ptr %chosen
}

; Chooses a variant, and runs its script plan or bind.
define internal i32 @prepare(ptr %model, i64 %which, ptr %inputs, ptr %outputs, ptr %notes, ptr %chosen) $baseline {
entry:
  %has.model = icmp ne ptr %model, null
  %has.outputs = icmp ne ptr %outputs, null
  %has.inputs = icmp ne ptr %inputs, null
  %needs.none = icmp eq i64 $inputs, 0
  %fed = or i1 %has.inputs, %needs.none
  %both = and i1 %fed, %has.outputs
  %complete = and i1 %both, %has.model
  br i1 %complete, label %look, label %bad
look:
  %weights = load i64, ptr %model
  %ready = icmp ne i64 %weights, 0
  br i1 %ready, label %choose, label %bad
choose:
  %variant = call ptr @choose(ptr %inputs, ptr %notes)
  %served = icmp ne ptr %variant, null
  br i1 %served, label %start, label %unserved
start:
  %runs = icmp eq i64 %which, 2
  %draws = and i1 %runs, $draws
  br i1 %draws, label %draw, label %consult
draw:
  %counter = getelementptr i64, ptr %model, i64 1
  %drawn = call [2 x i64] @draw(ptr %counter)
  %draws.place = getelementptr i64, ptr %notes, i64 $draws_note
  store [2 x i64] %drawn, ptr %draws.place
  br label %consult
consult:
  store ptr %variant, ptr %chosen
  %words = getelementptr i64, ptr %notes, i64 $weights_note
  store i64 %weights, ptr %words
  %arena.place = getelementptr i64, ptr %notes, i64 $arena_note
  store i64 0, ptr %arena.place
  %stop.place = getelementptr i64, ptr %notes, i64 $stop_note
  store ptr null, ptr %stop.place
  %status = call i32 @consult(ptr %variant, i64 %which, ptr %inputs, ptr %outputs, ptr %notes)
  ret i32 %status
unserved:
  ret i32 $BAD_SHAPE
bad:
  ret i32 $BAD_ARGUMENT
}

; Whether an output shares a byte with a tensor before it.
define internal i1 @overlaps(ptr %notes) {
entry:
  %spans = getelementptr i64, ptr %notes, i64 $spans_note
  br label %output
output:
  %own = phi i64 [$inputs, %entry], [%following, %other]
  %left = icmp ult i64 %own, $tensors
  br i1 %left, label %other, label %apart
other:
  %theirs = phi i64 [0, %output], [%further, %compare]
  %following = add i64 %own, 1
  %earlier = icmp ult i64 %theirs, %own
  br i1 %earlier, label %compare, label %output
compare:
  %further = add i64 %theirs, 1
  %a.place = getelementptr [2 x i64], ptr %spans, i64 %own
  %b.place = getelementptr [2 x i64], ptr %spans, i64 %theirs
  %a = load [2 x i64], ptr %a.place
  %b = load [2 x i64], ptr %b.place
  %a.start = extractvalue [2 x i64] %a, 0
  %a.end = extractvalue [2 x i64] %a, 1
  %b.start = extractvalue [2 x i64] %b, 0
  %b.end = extractvalue [2 x i64] %b, 1
  %start = call i64 @llvm.smax.i64(i64 %a.start, i64 %b.start)
  %end = call i64 @llvm.smin.i64(i64 %a.end, i64 %b.end)
  %shared = icmp slt i64 %start, %end
  br i1 %shared, label %together, label %other
together:
  ret i1 true
apart:
  ret i1 false
}

; Runs a variant whose first step is bound. After NO_MEMORY, the first note says how large an arena would get further.
define internal i32 @advance(ptr %variant, ptr %inputs, ptr %outputs, ptr %notes, ptr %arena, i64 %bytes) {
entry:
  %arena.place = getelementptr i64, ptr %notes, i64 $arena_note
  %held.place = getelementptr i64, ptr %notes, i64 $held_note
  %address = ptrtoint ptr %arena to i64
  store i64 %address, ptr %arena.place
  %second.place = getelementptr %step, ptr %variant, i64 0, i32 6
  %second = load ptr, ptr %second.place
  %only = icmp eq ptr %second, null
  br i1 %only, label %measure, label %admit
admit:
  %candidate = phi ptr [%variant, %entry], [%otherwise, %refused], [%then, %ran]
  %admitted = call i32 @consult(ptr %candidate, i64 0, ptr %inputs, ptr %outputs, ptr %notes)
  %serves = icmp eq i32 %admitted, $OK
  br i1 %serves, label %bind, label %refused
refused:
  %otherwise.place = getelementptr %step, ptr %candidate, i64 0, i32 7
  %otherwise = load ptr, ptr %otherwise.place
  %has.other = icmp ne ptr %otherwise, null
  br i1 %has.other, label %admit, label %return
bind:
  %bound = call i32 @consult(ptr %candidate, i64 2, ptr %inputs, ptr %outputs, ptr %notes)
  %is.bound = icmp eq i32 %bound, $OK
  br i1 %is.bound, label %measure, label %return
measure:
  %step = phi ptr [%variant, %entry], [%candidate, %bind]
  %needed = load i64, ptr %notes
  %enough = icmp sge i64 %bytes, %needed
  br i1 %enough, label %run, label %return
run:
  %held = load i64, ptr %held.place
  %rest = getelementptr i8, ptr %arena, i64 %held
  %rest.bytes = sub i64 %bytes, %held
  %executed = call i32 @execute(ptr %step, ptr %inputs, ptr %outputs, ptr %notes, ptr %rest, i64 %rest.bytes)
  %fine = icmp eq i32 %executed, $OK
  br i1 %fine, label %ran, label %return
ran:
  %then.place = getelementptr %step, ptr %step, i64 0, i32 6
  %then = load ptr, ptr %then.place
  %goes.on = icmp ne ptr %then, null
  br i1 %goes.on, label %admit, label %return
return:
  %status = phi i32 [%admitted, %refused], [%bound, %bind], [$NO_MEMORY, %measure], [%executed, %run], [$OK, %ran]
  ret i32 %status
}

; Runs a step that is bound.
define internal i32 @execute(ptr %variant, ptr %inputs, ptr %outputs, ptr %notes, ptr %arena, i64 %bytes) {
entry:
  %tangled = call i1 @overlaps(ptr %notes)
  br i1 %tangled, label %bad, label %drive
drive:
  %address = ptrtoint ptr %arena to i64
  %negated = sub i64 0, %address
  %gap = and i64 %negated, $alignment_mask
  %start = getelementptr i8, ptr %arena, i64 %gap
  %capacity = sub i64 %bytes, %gap
  %script.place = getelementptr %step, ptr %variant, i64 0, i32 3
  %script = load ptr, ptr %script.place
  %words = getelementptr i64, ptr %notes, i64 $weights_note
  %stop.place = getelementptr i64, ptr %notes, i64 $stop_note
  %stop = load ptr, ptr %stop.place
  br label %go
go:
  %resumes = phi i1 [false, %drive], [true, %paused], [true, %ask]
  %result = call i64 @drive(ptr %script, ptr %words, ptr %start, i64 %capacity, i1 %resumes)
  %is.paused = icmp eq i64 %result, $PAUSED
  br i1 %is.paused, label %paused, label %ended
paused:
  %can.ask = icmp ne ptr %stop, null
  br i1 %can.ask, label %ask, label %go
ask:
  %answer = call i32 %stop()
  %goes.on = icmp eq i32 %answer, 0
  br i1 %goes.on, label %go, label %stopped
stopped:
  ret i32 $STOPPED
ended:
  %fine = icmp eq i64 %result, 0
  br i1 %fine, label %echo, label %failed
echo:
  %echoed = call i32 @consult(ptr %variant, i64 4, ptr %inputs, ptr %outputs, ptr %notes)
  ret i32 %echoed
failed:
  %cramped = icmp slt i64 %result, 0
  br i1 %cramped, label %short, label %fault
fault:
  %launch = lshr i64 %result, 32
  %check = trunc i64 %result to i32
  %faults.place = getelementptr %step, ptr %variant, i64 0, i32 5
  %faults = load ptr, ptr %faults.place
  %before.place = getelementptr i32, ptr %faults, i64 %launch
  %before = load i32, ptr %before.place
  %status = add i32 %before, %check
  ret i32 %status
short:
  ret i32 $NO_MEMORY
bad:
  ret i32 $BAD_ARGUMENT
}

; Compares the header with this build's, and sums the rest as `WeightsFile.checksum` does.
define internal i32 @check_weights(ptr %weights, i64 %bytes) {
entry:
  %has.header = icmp sge i64 %bytes, $header_bytes
  br i1 %has.header, label %compare, label %damaged
compare:
  %byte = phi i64 [0, %entry], [%next.byte, %compared]
  %found.place = getelementptr i8, ptr %weights, i64 %byte
  %wanted.place = getelementptr i8, ptr @weights_header, i64 %byte
  %found = load i8, ptr %found.place
  %wanted = load i8, ptr %wanted.place
  %same = icmp eq i8 %found, %wanted
  br i1 %same, label %compared, label %foreign
compared:
  %next.byte = add i64 %byte, 1
  %within = icmp ult i64 %next.byte, $header_bytes
  br i1 %within, label %compare, label %measure
measure:
  %whole = icmp sge i64 %bytes, $weights_bytes
  br i1 %whole, label %sum, label %damaged
sum:
  %offset = phi i64 [$header_bytes, %measure], [%next.offset, %add]
  %plain = phi i64 [0, %measure], [%next.plain, %add]
  %running = phi i64 [0, %measure], [%next.running, %add]
  %more = icmp ult i64 %offset, $weights_bytes
  br i1 %more, label %add, label %judge
add:
  %place = getelementptr i8, ptr %weights, i64 %offset
  %word = load i64, ptr %place
  %next.plain = add i64 %plain, %word
  %next.running = add i64 %running, %next.plain
  %next.offset = add i64 %offset, 8
  br label %sum
judge:
  %plain.right = icmp eq i64 %plain, $plain_sum
  %running.right = icmp eq i64 %running, $running_sum
  %intact = and i1 %plain.right, %running.right
  br i1 %intact, label %fine, label %damaged
fine:
  ret i32 $OK
foreign:
  ret i32 $WRONG_WEIGHTS
damaged:
  ret i32 $DAMAGED_WEIGHTS
}

define i32 @${name}_plan(ptr %model, ptr %inputs, ptr %outputs, ptr %arena_bytes) $baseline {
entry:
  %notes = alloca [$note_words x i64]
  %chosen = alloca ptr
  %status = call i32 @prepare(ptr %model, i64 1, ptr %inputs, ptr %outputs, ptr %notes, ptr %chosen)
  %fine = icmp eq i32 %status, $OK
  %asked = icmp ne ptr %arena_bytes, null
  %answers = and i1 %fine, %asked
  br i1 %answers, label %answer, label %return
answer:
  %needed = load i64, ptr %notes
  store i64 %needed, ptr %arena_bytes
  br label %return
return:
  ret i32 %status
}

; The last message is for every status that is none.
define ptr @${name}_message(i32 %status) $baseline {
  %known = icmp ult i32 %status, $statuses
  %number = select i1 %known, i32 %status, i32 $statuses
  %place = getelementptr ptr, ptr @messages, i32 %number
  %message = load ptr, ptr %place
  ret ptr %message
}
