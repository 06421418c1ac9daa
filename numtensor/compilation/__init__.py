"""compile: trace a call, guard what it read, simplify and fuse what ran, and replay that natively.

| stage | modules |
| --- | --- |
| choose between a replay, a trace and eager code | `compiled` (start here) |
| record the ops and effects of an eager call | `tracing`, `effects`, `naming`, `borrowing` |
| learn what its Python code read, and guard that | `reads/`, and `input_aliasing` for how the inputs overlap |
| make a variant of the trace | `building`, which runs the next six |
| note what is handed out, and trace its backward pass | `outputs`, `backward` |
| turn views and writes into places in buffers | `program` |
| remove work | `simplify`, `folding` |
| spare passes over memory on the CPU | `padding`, `norms`, `indices`, `joining`, `placing`, with `rewriting` |
| join ops into kernels | `executable`, which runs `tiling`, `fusion` and `endings` |
| plan their memory | `overwriting`, `arena` |
| replay | `variant`, and `checking` to compare that with eager code |
| what `nn` and `optim` tell the compiler | `traits`, `settings` |
"""
