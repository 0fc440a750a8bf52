; The thread pool, over pthreads, so that nobody needs a C compiler.
;
; A job's tasks are cut into chunks, and each participant is dealt a contiguous range of them in its *seat*. It drains
; its own range from the front, then steals from the back of the others'. The caller takes seat 0.
;
; A range is one word, `participants << 48 | end << 24 | next`, and a chunk is claimed by compare-and-swap on it. The
; job is read only after a claim: it cannot end while that chunk is open, so a latecomer never acts on a stale one. The
; caller waits for chunks, not for threads, so a worker that sleeps, lost its core or never started holds nobody up.

; What different threads write lies 128 bytes apart, since cache lines are prefetched in pairs.
; kernel, buffers, sizes, end of the tasks, tasks per chunk, scratch, bytes of scratch per participant, first task,
; the caller's floating-point mode
%job = type { ptr, ptr, ptr, i64, i64, ptr, i64, i64, i64 }
; range, asleep, padding, mutex, condition variable
%seat = type { i64, i64, [14 x i64], [8 x i64], [8 x i64] }

@busy = internal global i64 0, align 128
@workers = internal global i64 0, align 8
@job = internal global %job zeroinitializer, align 128
@open = internal global i64 0, align 128
@status = internal global i32 0, align 8
@seats = internal global [$seats x %seat] zeroinitializer, align 128

declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)
declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

define internal i64 @nanoseconds(i32 %clock) {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %both = load [2 x i64], ptr %time
  %seconds = extractvalue [2 x i64] %both, 0
  %rest = extractvalue [2 x i64] %both, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %rest
  ret i64 %now
}

; For a forked child, which has none of its parent's threads.
define void @tilewright_forget_workers() {
  %bytes = ptrtoint ptr getelementptr (%seat, ptr null, i64 $seats) to i64
  call void @llvm.memset.p0.i64(ptr @seats, i8 0, i64 %bytes, i1 false)
  store i64 0, ptr @workers
  store i64 0, ptr @busy
  ret void
}

define internal void @run_chunk(i64 %chunk, i64 %self) {
entry:
  %job = load %job, ptr @job
  %kernel = extractvalue %job %job, 0
  %buffers = extractvalue %job %job, 1
  %sizes = extractvalue %job %job, 2
  %limit = extractvalue %job %job, 3
  %grain = extractvalue %job %job, 4
  %scratch = extractvalue %job %job, 5
  %stride = extractvalue %job %job, 6
  %first = extractvalue %job %job, 7
  %mode = extractvalue %job %job, 8
  %own.mode = call i64 @float_mode()
  %agreed = icmp eq i64 %own.mode, %mode
  br i1 %agreed, label %run, label %follow
follow:
  call void @set_float_mode(i64 %mode)
  br label %run
run:
  %skipped = mul i64 %chunk, %grain
  %begin = add i64 %first, %skipped
  %full = add i64 %begin, %grain
  %end = call i64 @llvm.umin.i64(i64 %full, i64 %limit)
  %offset = mul i64 %self, %stride
  %own = getelementptr i8, ptr %scratch, i64 %offset
  %status = call i32 %kernel(ptr %buffers, ptr %sizes, i64 %begin, i64 %end, ptr %own)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %return, label %fault
fault:
  atomicrmw umax ptr @status, i32 %status monotonic
  br label %return
return:
  ret void
}

; Runs chunks from one seat until it has none, and returns the number of participants that its range names.
define internal i64 @drain(i64 %owner, i64 %self) {
entry:
  %seat = getelementptr %seat, ptr @seats, i64 %owner
  %own = icmp eq i64 %owner, %self
  %change = select i1 %own, i64 1, i64 -16777216
  br label %look
look:
  %done = phi i64 [0, %entry], [%done, %claim], [%more, %run]
  %range = load atomic i64, ptr %seat monotonic, align 8
  %next = and i64 %range, 16777215
  %upper = lshr i64 %range, 24
  %end = and i64 %upper, 16777215
  %participants = lshr i64 %range, 48
  %left = icmp ult i64 %next, %end
  %invited = icmp ult i64 %self, %participants
  %available = and i1 %left, %invited
  br i1 %available, label %claim, label %empty
claim:
  %rest = add i64 %range, %change
  %swap = cmpxchg ptr %seat, i64 %range, i64 %rest acquire monotonic
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %run, label %look
run:
  %last = sub i64 %end, 1
  %chunk = select i1 %own, i64 %next, i64 %last
  call void @run_chunk(i64 %chunk, i64 %self)
  %more = add i64 %done, 1
  br label %look
empty:
  %idle = icmp eq i64 %done, 0
  br i1 %idle, label %return, label %report
report:
  atomicrmw sub ptr @open, i64 %done release
  br label %return
return:
  ret i64 %participants
}

; Drains the own seat, then the others in turn, unless the job is over.
define internal void @take_part(i64 %self) {
entry:
  %participants = call i64 @drain(i64 %self, i64 %self)
  br label %next
next:
  %previous = phi i64 [%self, %entry], [%owner, %steal]
  %following = add i64 %previous, 1
  %inside = icmp ult i64 %following, %participants
  %owner = select i1 %inside, i64 %following, i64 0
  %open = load atomic i64, ptr @open monotonic, align 8
  %around = icmp eq i64 %owner, %self
  %over = icmp eq i64 %open, 0
  %stop = or i1 %around, %over
  br i1 %stop, label %return, label %steal
steal:
  call i64 @drain(i64 %owner, i64 %self)
  br label %next
return:
  ret void
}

; Waits a moment, and says whether the time for spinning is over.
define internal i1 @relax(i64 %spins) {
entry:
  %early = icmp ult i64 %spins, $spins
  br i1 %early, label %spin, label %yield
spin:
  call void @pause()
  ret i1 false
yield:
  call i32 @sched_yield()
  ret i1 true
}

define internal i1 @has_chunks(ptr %seat) {
  %range = load atomic i64, ptr %seat seq_cst, align 8
  %next = and i64 %range, 16777215
  %upper = lshr i64 %range, 24
  %end = and i64 %upper, 16777215
  %left = icmp ult i64 %next, %end
  ret i1 %left
}

; The sleeper sets its flag and then reads its range; the caller sets the range and then reads the flag. So one of them
; sees the other.
define internal void @sleep(ptr %seat) {
entry:
  %asleep = getelementptr %seat, ptr %seat, i64 0, i32 1
  %mutex = getelementptr %seat, ptr %seat, i64 0, i32 3
  %alarm = getelementptr %seat, ptr %seat, i64 0, i32 4
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %called = call i1 @has_chunks(ptr %seat)
  br i1 %called, label %rise, label %wait
wait:
  call i32 @pthread_cond_wait(ptr %alarm, ptr %mutex)
  br label %rise
rise:
  store atomic i64 0, ptr %asleep monotonic, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

define internal void @wake(ptr %seat) {
entry:
  %asleep = getelementptr %seat, ptr %seat, i64 0, i32 1
  %flag = load atomic i64, ptr %asleep monotonic, align 8
  %awake = icmp eq i64 %flag, 0
  br i1 %awake, label %return, label %signal
signal:
  %mutex = getelementptr %seat, ptr %seat, i64 0, i32 3
  %alarm = getelementptr %seat, ptr %seat, i64 0, i32 4
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 0, ptr %asleep monotonic, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %alarm)
  br label %return
return:
  ret void
}

define internal ptr @worker(ptr %argument) {
entry:
  %self = ptrtoint ptr %argument to i64
  %seat = getelementptr %seat, ptr @seats, i64 %self
  br label %rested
rested:
  %since = call i64 @nanoseconds(i32 $exact_clock)
  br label %look
look:
  %spins = phi i64 [0, %rested], [%more, %wait], [%more, %tire]
  %called = call i1 @has_chunks(ptr %seat)
  br i1 %called, label %work, label %wait
work:
  call void @take_part(i64 %self)
  br label %rested
wait:
  %more = add i64 %spins, 1
  %yielded = call i1 @relax(i64 %spins)
  br i1 %yielded, label %tire, label %look
tire:
  %now = call i64 @nanoseconds(i32 $exact_clock)
  %waited = sub i64 %now, %since
  %tired = icmp ugt i64 %waited, $awake
  br i1 %tired, label %rest, label %look
rest:
  call void @sleep(ptr %seat)
  br label %rested
}

; Starts the workers that are missing. If the system refuses one, its chunks get stolen.
define internal void @hire(i64 %participants) {
entry:
  %thread = alloca i64
  br label %count
count:
  %hired = load i64, ptr @workers
  %self = add i64 %hired, 1
  %missing = icmp ult i64 %self, %participants
  br i1 %missing, label %start, label %return
start:
  %mutex = getelementptr %seat, ptr @seats, i64 %self, i32 3
  %alarm = getelementptr %seat, ptr @seats, i64 %self, i32 4
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %alarm, ptr null)
  %argument = inttoptr i64 %self to ptr
  call i32 @pthread_create(ptr %thread, ptr null, ptr @worker, ptr %argument)
  store i64 %self, ptr @workers
  br label %count
return:
  ret void
}

define internal void @deal(i64 %chunks, i64 %participants) {
entry:
  %invited = shl i64 %participants, 48
  br label %deal
deal:
  %owner = phi i64 [0, %entry], [%following, %deal]
  %next = phi i64 [0, %entry], [%end, %deal]
  %following = add i64 %owner, 1
  %share = mul i64 %following, %chunks
  %spare = sub i64 %participants, 1
  %rounded = add i64 %share, %spare  ; Up, since the caller starts first.
  %end = udiv i64 %rounded, %participants
  %upper = shl i64 %end, 24
  %bounds = or i64 %upper, %next
  %range = or i64 %invited, %bounds
  %seat = getelementptr %seat, ptr @seats, i64 %owner
  store atomic i64 %range, ptr %seat release, align 8
  %more = icmp ult i64 %following, %participants
  br i1 %more, label %deal, label %dealt
dealt:
  fence seq_cst
  br label %wake
wake:
  %worker = phi i64 [1, %dealt], [%neighbour, %wake]
  %bed = getelementptr %seat, ptr @seats, i64 %worker
  call void @wake(ptr %bed)
  %neighbour = add i64 %worker, 1
  %others = icmp ult i64 %neighbour, %participants
  br i1 %others, label %wake, label %return
return:
  ret void
}

; Runs a kernel's tasks on up to this many threads, and returns its status. While the pool is busy, it runs them here.
define internal i32 @launch(ptr %kernel, ptr %buffers, ptr %sizes, i64 %first, i64 %end, i64 %least, i64 %threads,
                            ptr %scratch, i64 %stride) {
entry:
  %tasks = sub i64 %end, %first
  %any = icmp sgt i64 %tasks, 0
  br i1 %any, label %size, label %nothing
nothing:
  ret i32 0
size:
  %several = icmp ugt i64 %tasks, %least
  %threaded = icmp ugt i64 %threads, 1
  %shared = and i1 %several, %threaded
  br i1 %shared, label %ask, label %alone
ask:
  %swap = cmpxchg ptr @busy, i64 0, i64 1 acquire monotonic
  %free = extractvalue { i64, i1 } %swap, 1
  br i1 %free, label %share, label %alone
alone:
  %result = call i32 %kernel(ptr %buffers, ptr %sizes, i64 %first, i64 %end, ptr %scratch)
  ret i32 %result
share:
  %coarse = lshr i64 %tasks, 22  ; Keeps the number of chunks within 24 bits.
  %grain = call i64 @llvm.umax.i64(i64 %least, i64 %coarse)
  %last = sub i64 %tasks, 1
  %whole = udiv i64 %last, %grain
  %chunks = add i64 %whole, 1
  %participants = call i64 @llvm.umin.i64(i64 %threads, i64 %chunks)
  call void @hire(i64 %participants)
  %job0 = insertvalue %job poison, ptr %kernel, 0
  %job1 = insertvalue %job %job0, ptr %buffers, 1
  %job2 = insertvalue %job %job1, ptr %sizes, 2
  %job3 = insertvalue %job %job2, i64 %end, 3
  %job4 = insertvalue %job %job3, i64 %grain, 4
  %job5 = insertvalue %job %job4, ptr %scratch, 5
  %job6 = insertvalue %job %job5, i64 %stride, 6
  %job7 = insertvalue %job %job6, i64 %first, 7
  %mode = call i64 @float_mode()
  %job8 = insertvalue %job %job7, i64 %mode, 8
  store %job %job8, ptr @job
  store atomic i32 0, ptr @status monotonic, align 4
  store atomic i64 %chunks, ptr @open monotonic, align 8
  call void @deal(i64 %chunks, i64 %participants)
  call void @take_part(i64 0)
  br label %look
look:
  %spins = phi i64 [0, %share], [%more, %wait]
  %open = load atomic i64, ptr @open acquire, align 8
  %over = icmp eq i64 %open, 0
  br i1 %over, label %finish, label %wait
wait:
  call i1 @relax(i64 %spins)
  %more = add i64 %spins, 1
  br label %look
finish:
  %status = load atomic i32, ptr @status monotonic, align 4
  store atomic i64 0, ptr @busy release, align 8
  ret i32 %status
}

define internal void @copy(ptr %target, ptr %source, i64 %bytes) {
  call void @llvm.memmove.p0.p0.i64(ptr %target, ptr %source, i64 %bytes, i1 false)
  ret void
}

define internal void @clear(ptr %target, i64 %bytes) {
  call void @llvm.memset.p0.i64(ptr %target, i8 0, i64 %bytes, i1 false)
  ret void
}
