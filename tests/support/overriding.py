"""Programs about subclasses and `__torch_function__` that take the library, so that PyTorch can run them too."""

import copy
import operator

OPERATORS = "add sub mul truediv floordiv mod pow matmul and_ lshift eq ne lt ge iadd imul getitem"
REPORTED = """
add sub mul div __floordiv__ remainder pow matmul __and__ __lshift__ __eq__ ne lt ge add_ mul_ __getitem__
add __rsub__ mul __rpow__ bitwise_or neg abs sub __getitem__ __len__ __getitem__ __setitem__
"""


def logging_class(lib, heard):
    class Logged(lib.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            heard.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    return Logged


class Witness:
    """A tensor-like that answers every call with the function."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func


def what_operators_report(lib):
    heard = []
    plain = lib.ones(2, 2, dtype=lib.int64)
    x = plain.clone().as_subclass(logging_class(lib, heard))
    index = plain.as_subclass(type(x))
    for name in OPERATORS.split():
        getattr(operator, name)(x, plain)
    _ = 2 + x, 2 - x, 2 * x, 2**x, 2 | x, -x, abs(x), plain - x, plain[index], len(x)
    plain[0] = x[0]
    return [func.__name__ for func in heard]


def what_properties_report(lib):
    heard = []
    x = lib.ones(2, 2).as_subclass(logging_class(lib, heard))
    _ = x.shape, x.T, x.grad
    x.requires_grad = True
    members = lib.Tensor.shape.__get__, lib.Tensor.T.__get__, lib.Tensor.grad.__get__, lib.Tensor.requires_grad.__set__
    return [func == member for func, member in zip(heard, members, strict=True)]


def classes_of_results(lib):
    class Base(lib.Tensor):
        pass

    class Derived(Base):
        pass

    class Weight(lib.nn.Parameter):
        def __new__(cls, data, tag):
            made = super().__new__(cls, data)
            made.tag = tag
            return made

    plain = lib.ones(2, 2)
    x = Base([[1.0, 2.0], [3.0, 4.0]])
    results = [
        x + 1, plain @ x, x[0], x.T, x.data, next(iter(x)), x.max(0).values, x.unbind()[1], lib.cat([plain, x]),
        lib.sum(input=x), lib.zeros_like(x), x.new_zeros(1), lib.nn.Linear(2, 2)(x), lib.nn.LSTM(2, 2)(x)[0],
        lib.as_tensor(x), copy.copy(x), lib.nn.Parameter(x), lib.Tensor._make_subclass(Base, plain, True),
        x + plain.as_subclass(Derived), x.as_subclass(lib.Tensor), lib.Tensor(x), Weight(plain, 1),
        Weight(plain, 1) * 2,
    ]  # fmt: skip
    return [type(each).__name__ for each in results]


def printed(lib):
    class Sub(lib.Tensor):
        pass

    class Weight(lib.nn.Parameter):
        pass

    return [repr(each) for each in (Sub([[1.0], [2.0]]), lib.nn.Parameter(Sub([1.0])), Weight(lib.ones(1)))]


def order_of_handlers(lib):
    asked = []

    class First:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            asked.append((cls.__name__, [each.__name__ for each in types]))
            return NotImplemented

    class Second(First):
        pass

    try:
        lib.stack([First(), Second(), First()])
    except TypeError:
        return asked


def nested_modes(lib):
    heard = []

    class Named(lib.overrides.TorchFunctionMode):
        def __init__(self, name):
            self.name = name

        def __torch_function__(self, func, types, args=(), kwargs=None):
            heard.append(f"{self.name} {func.__name__}")
            return func(*args, **(kwargs or {}))

    with Named("outer"):
        x = lib.ones(2)
        with Named("inner"):
            x = x * 2
            with lib._C.DisableTorchFunction():
                x.cos()
        with lib._C.DisableTorchFunctionSubclass():
            x[0]
    x.sin()
    return heard


EXPECTED = {
    what_operators_report: REPORTED.split(),
    what_properties_report: [True] * 4,
    classes_of_results: ["Base"] * 18 + ["Derived", "Tensor", "Tensor", "Weight", "Tensor"],
    printed: [
        "Sub([[1.],\n     [2.]])",
        "Parameter(Sub([1.], requires_grad=True))",
        "Parameter containing:\nParameter(Weight([1.], requires_grad=True))",
    ],
    order_of_handlers: [("Second", ["Second", "First"]), ("First", ["Second", "First"])],
    nested_modes: ["outer ones", "inner mul", "outer mul", "outer __getitem__"],
}
