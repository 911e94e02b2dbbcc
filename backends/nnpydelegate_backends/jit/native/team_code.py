"""The native side of a team of threads.

Anyone may claim any task, so the caller never waits for a worker to wake: at worst it does everything itself.
Both structures are arrays of 64-bit words, with a cache line for each word that threads write.
"""

from collections.abc import Callable

import numpy as np

from nnpydelegate_backends.jit.cpu.codegen.function import Function, module_text
from nnpydelegate_backends.jit.cpu.codegen.pointer import Pointer
from nnpydelegate_backends.jit.cpu.codegen.value import I32, I64, PTR, VOID, Value
from nnpydelegate_backends.jit.target import Target

LINE = 8

# A team. Each worker then has a line of its own: whether it sleeps, and the lock that it sleeps on.
ACQUIRE, RELEASE, YIELD, STOP = range(4)
JOB, EPOCH, ACTIVE, WORKERS = LINE, LINE + 1, 2 * LINE, 3 * LINE
ASLEEP, LOCK = range(2)

# A job. Each task then has a line: whether it is claimed. STARTS points to each phase's first task, and the total.
RUN_TASK, BASES, PHASES, STARTS, HELPERS = range(5)
COMPLETED, CLAIMS = LINE, 2 * LINE

# Before sleeping, a worker waits about a tenth of a millisecond for the next call: waking takes about as long.
LINGER_SPINS = 4000
SPINS_BEFORE_YIELDING = 500


def _words(code: Function) -> Pointer:
    return Pointer(code.parameter(PTR), np.dtype(np.int64))


def _address(word: Value) -> Value:
    return word.code.emit(PTR, f"inttoptr {word} to ptr")


def _load(word: Pointer) -> Value:
    return word.address.code.emit(I64, f"load atomic i64, {word.address} seq_cst, align 8")


def _update(word: Pointer, operation: str, value: Value | int) -> Value:
    code = word.address.code
    return code.emit(I64, f"atomicrmw {operation} {word.address}, {code.index(value)} seq_cst")


def _spin(code: Function, is_over: Callable[[Value], Value], team: Pointer) -> None:
    """Until `is_over(spins)`. A long wait offers the core to whichever thread it is waiting for."""
    done = code.fresh_name()
    for spins in code.loop(0, 2**62):
        with code.when(is_over(spins)):
            code.jump(done)
            code.start_block(code.fresh_name())
        if code.target.is_x86:
            code.call(VOID, "llvm.x86.sse2.pause")
        else:
            code.call(VOID, "llvm.aarch64.isb", code.constant(I32, 15))
        with code.when(((spins + 1) % SPINS_BEFORE_YIELDING).equals(0)):
            code.call(I32, _address((team + YIELD).read()))
    code.jump(done)
    code.start_block(done)


def _participate(target: Target) -> Function:
    """Go through a job's phases. Each thread tries its own task first, whose data its cache is likely to hold."""
    code = Function(target)
    team, job, thread = _words(code), _words(code), code.parameter(I64)
    starts = Pointer(_address((job + STARTS).read()), job.dtype)
    for phase in code.loop(0, (job + PHASES).read()):
        first, end = (starts + phase).read(), (starts + phase + 1).read()
        with code.when(thread < end - first):
            _spin(code, lambda _, first=first: _load(job + COMPLETED) >= first, team)  # type: ignore[misc]
            for turn in code.loop(first + thread, end + thread):
                task = turn.where(turn < end, turn - end + first)
                claim = job + CLAIMS + task * LINE
                with code.when(_load(claim).equals(0)), code.when(_update(claim, "xchg", 1).equals(0)):
                    code.call(VOID, _address((job + RUN_TASK).read()), _address((job + BASES).read()), task)
                    _update(job + COMPLETED, "add", 1)
    return code


def _lead(target: Target) -> Function:
    code = Function(target)
    team, job = _words(code), _words(code)
    total = (Pointer(_address((job + STARTS).read()), job.dtype) + (job + PHASES).read()).read()
    for line in code.loop(0, total + 1):
        (job + COMPLETED + line * LINE).write(code.index(0))
    _update(team + JOB, "xchg", code.emit(I64, f"ptrtoint {job.address} to i64"))
    _update(team + EPOCH, "add", 1)
    for number in code.loop(0, (job + HELPERS).read()):
        worker = team + WORKERS + number * LINE
        with code.when(_update(worker + ASLEEP, "xchg", 0).differs(0)):
            code.call(VOID, _address((team + RELEASE).read()), _address((worker + LOCK).read()))
    code.call(VOID, "participate", team.address, job.address, code.index(0))
    _spin(code, lambda _: _load(job + COMPLETED) >= total, team)
    # The job may be freed after this call, so no worker may still be looking at it.
    _update(team + JOB, "xchg", 0)
    _spin(code, lambda _: _load(team + ACTIVE).equals(0), team)
    return code


def _work(target: Target) -> Function:
    code = Function(target)
    team, number = _words(code), code.parameter(I64)
    worker = team + WORKERS + number * LINE
    state = [code.index(0)]

    def has_news() -> Value:
        return _load(team + EPOCH).differs(state[0])

    for _ in code.loop(0, 2**62, state):
        _spin(code, lambda spins: has_news() | (spins >= LINGER_SPINS), team)
        with code.when(has_news().equals(0)):
            _update(worker + ASLEEP, "xchg", 1)
            code.call(I32, _address((team + ACQUIRE).read()), _address((worker + LOCK).read()), code.constant(I32, 1))
        with code.when(_load(team + STOP).differs(0)):
            code.emit(VOID, "ret void")
            code.start_block(code.fresh_name())
        state[0] = _load(team + EPOCH)
        _update(team + ACTIVE, "add", 1)
        job = _load(team + JOB)
        with code.when(job.differs(0)):
            code.call(VOID, "participate", team.address, _address(job), number + 1)
        _update(team + ACTIVE, "sub", 1)
    return code


def team_module(target: Target) -> str:
    """Exports `lead(team, job)` and `work(team, number)`."""
    functions = {"participate": _participate(target), "lead": _lead(target), "work": _work(target)}
    return module_text(
        target, list(functions.values()), [code.definition(name, "") for name, code in functions.items()]
    )
