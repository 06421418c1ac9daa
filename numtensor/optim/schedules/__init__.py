"""The classes that `optim.lr_scheduler` publishes."""
