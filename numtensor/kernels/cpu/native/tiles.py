"""Takes each tile of a batch through a list of programs, on one thread. `cpu.tiles` describes the plan."""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.intrinsics import LINE, atomic_swap, words
from numtensor.kernels.cpu.native.launcher import run_stages
from numtensor.kernels.cpu.native.pool import spin


def unlock() -> Any:
    """Marks all rooms as free."""

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan = words(plan_address)
        for room in range(plan[1]):
            words(words(args_address)[plan[0]] + room * LINE)[0] = 0
        return 0

    return run


def driver() -> Any:
    """A block is a tile. A thread takes the first free room, which is nearly always the one that it has just left."""

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        locks, rooms, room_bytes = args[plan[0]], plan[1], plan[2]
        tries = 0
        while atomic_swap(locks + tries % rooms * LINE, 1):
            tries = spin(tries)
        lock = locks + tries % rooms * LINE
        room = (locks + rooms * LINE + LINE - 1 & -LINE) + tries % rooms * room_bytes
        own_args = room + plan[3]
        status = 0
        for tile in range(start, stop):
            at = plan[7] if tile == plan[5] else plan[6]
            while plan[at] and not status:
                program, count = plan[at], plan[at + 1]
                at += 2
                for k in range(count):
                    base = args[plan[at]] if plan[at] >= 0 else room if plan[at] == -1 else plan_address
                    words(own_args)[k] = base + plan[at + 1] + tile * plan[at + 2]
                    at += 3
                words(own_args)[count] = room + plan[4]
                status = run_stages(plan_address + 8 * program, own_args)
        atomic_swap(lock, 0)
        return status

    return run
