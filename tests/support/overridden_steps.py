"""Steps on parameters that override `__torch_function__`, written for either library."""

OPTIMIZERS = [
    "ASGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "LBFGS", "Muon", "NAdam", "RAdam", "RMSprop",
    "Rprop", "SGD",
]  # fmt: skip
WRITES = ("add_", "addcdiv_", "addcmul_")


def trained(torch, name, floor=None):
    """The values after three steps, and the writes that the override, which keeps them above `floor`, heard of."""
    heard = set()

    class Bounded(torch.nn.Parameter):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                result = func(*args, **(kwargs or {}))
                if func.__name__ in WRITES and args[0] is weight:
                    heard.add(func.__name__)
                    weight.clamp_(min=floor)
                return result

    weight = None
    weight = (torch.nn.Parameter if floor is None else Bounded)(torch.tensor([[1.0, 2.0], [3.0, 5.0]]).double())
    optimizer = getattr(torch.optim, name)([weight], lr=0.1, **({"max_iter": 1} if name == "LBFGS" else {}))

    def closure():
        optimizer.zero_grad()
        loss = (weight * weight).sum()
        loss.backward()
        return loss

    for _ in range(3):
        optimizer.step(closure)
    return weight.flatten().tolist(), heard
