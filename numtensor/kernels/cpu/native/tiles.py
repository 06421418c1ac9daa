"""Takes each tile of a batch through a list of programs, on one thread. `cpu.tiles` describes the plan."""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.intrinsics import LINE, words
from numtensor.kernels.cpu.native.launcher import run_stages
from numtensor.kernels.cpu.native.rooms import leave_room, take_room, unlock_rooms


def unlock() -> Any:
    """Marks all rooms as free."""

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan = words(plan_address)
        unlock_rooms(words(args_address)[plan[0]], plan[1])
        return 0

    return run


def driver() -> Any:
    """A block is a tile."""

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        locks, rooms, room_bytes = args[plan[0]], plan[1], plan[2]
        taken = take_room(locks, rooms)
        room = (locks + rooms * LINE + LINE - 1 & -LINE) + taken * room_bytes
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
        leave_room(locks, taken)
        return status

    return run
