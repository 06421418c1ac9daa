"""How `cpu/routines.py` encodes a routine for the native interpreter.

Each instruction is int64 words, of which the first says its kind. A target is the index of an instruction's first word.

| kind          | further words                                                                          |
| ------------- | -------------------------------------------------------------------------------------- |
| CALL          | the program, its cost, the number of arguments, and a register and an offset for each |
| ASSIGN        | the register, and the register and the offset that give its value                      |
| JUMP_IF_EQUAL | two registers, and the target                                                          |
| JUMP_UNLESS   | the register and the offset of a bool, and the target                                  |
| IN_PYTHON     |                                                                                        |
| END           |                                                                                        |
"""

CALL, ASSIGN, JUMP_IF_EQUAL, JUMP_UNLESS, IN_PYTHON, END = range(6)

# The interpreter returns to Python, which can then notice Ctrl-C, once it has spent this much. A call costs the bytes
# of its operands, and any instruction a fixed amount more. That is milliseconds for small kernels.
BUDGET = 1 << 25
INSTRUCTION_COST = 256
