"""Control flow on tensors: `cond`, `while_loop` and `scan`.

| job | modules |
| --- | --- |
| the public functions | `branching`, `looping` (start here) |
| containers of tensors, and the checks that two of them match | `trees` |
| eagerly: Python's `if` and loops, and running code for only some samples of a vmap | `eager`, `masking` |
| in a trace: make a body of a function, without running a kernel | `staging`, `bodies` |
| the same for a user's function, which may have effects | `entering`, `users_bodies`, `draws` |
| the Python objects that it must leave as they are | `python_state`, `attributes` |
| run in Python what cannot be traced | `fallback` |
| the constructs that hold bodies | `loops`, `bounded`, `unbounded` |
| how they pass through transforms, and their backward passes | `levels`, `backward` |
| which operands a backward pass reaches, for the way that was taken | `dependence` |
| their native routines | `emitting` |
"""
