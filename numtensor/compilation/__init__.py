"""compile: trace a call, guard what it read, simplify and fuse what ran, and replay that natively."""
