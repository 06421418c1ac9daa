"""The base classes of all distributions: shapes, validation, and what follows from a few methods."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

from numtensor import func
from numtensor.autograd.modes import no_grad
from numtensor.base.layout import Size
from numtensor.core.tensor import Tensor
from numtensor.distributions import constraints
from numtensor.distributions.numerics import Shape
from numtensor.distributions.utils import lazy_property
from numtensor.operations.arguments.scalars import require_that
from numtensor.operations.creation import as_tensor


class Distribution:
    """A batch of probability distributions. A sample has the shape `sample_shape + batch_shape + event_shape`.

    A subclass sets `arg_constraints` and `support`, and defines `log_prob`, and `rsample` or `sample`. Unless
    `validate_args` is False, parameters and the arguments of `log_prob` that lie outside those sets raise a ValueError.
    """

    has_rsample: Any = False
    has_enumerate_support: Any = False
    _validate_args = True

    # A family that sets `_expanded` gets `expand`. It names the attributes whose shapes start with the batch shape:
    # tensors and distributions. Those in `_unexpanded` are passed on as they are.
    _expanded: tuple[str, ...]
    _unexpanded: tuple[str, ...] = ()

    def __init__(self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None) -> None:
        self._batch_shape = Size(batch_shape)
        self._event_shape = Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_parameters()
        super().__init__()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Switch validation on or off for all distributions that were not given `validate_args`."""
        if value not in (True, False):
            raise ValueError(f"validate_args is True or False, not {value!r}")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        """The dims along which the distributions differ."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one outcome."""
        return self._event_shape

    if TYPE_CHECKING:  # subclasses make these two either attributes or properties
        arg_constraints: Any
        support: Any
    else:

        @property
        def arg_constraints(self) -> dict[str, constraints.Constraint]:
            """The constraint of each parameter, by name."""
            raise self._lacks("arg_constraints")

        @property
        def support(self) -> constraints.Constraint | None:
            """The set in which samples lie."""
            raise self._lacks("support")

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most probable value, or NaN if there is no single one."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element of a sample."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of `variance`."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Samples that have no derivatives, in either mode."""
        with no_grad():
            return self.rsample(sample_shape).detach()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """Samples that are differentiable functions of the parameters, if `has_rsample` is true."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        """`sample((n,))`"""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or the mass at `value`."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a sample up to `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The quantiles: the inverse of `cdf`."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """All outcomes, along a new first dim. Without `expand`, the batch dims have size 1."""
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """`exp(entropy())`"""
        return self.entropy().exp()

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Any:
        """The same distribution with a larger batch shape, on views of the parameters.

        A subclass with a constructor of its own overrides this, and passes the object to fill as `_instance`.
        """
        families = [each for each in type(self).__mro__ if "_expanded" in vars(each)]
        if not families:
            raise self._lacks("expand")
        new = self._get_checked_instance(families[0], _instance)
        shape, rank = Size(batch_shape), len(self.batch_shape)
        for name in self._expanded:
            if name in vars(self) or not hasattr(type(self), name):  # or else it is lazy, and not computed yet
                part = getattr(self, name)
                own = part.shape if isinstance(part, Tensor) else part.batch_shape
                setattr(new, name, part.expand(shape + own[rank:]))
        for name in self._unexpanded:
            setattr(new, name, getattr(self, name))
        Distribution.__init__(new, shape, self.event_shape, validate_args=False)
        new._validate_args = self._validate_args
        return new

    def _get_checked_instance(self, cls: type[Distribution], _instance: Any = None) -> Any:
        """The blank object for `cls.expand` to fill."""
        if _instance is not None:
            return _instance
        if type(self).__init__ is not cls.__init__:
            own = type(self).__name__
            raise NotImplementedError(f"{own} has another constructor than {cls.__name__}, so it must define expand")
        return self.__new__(type(self))

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _enumerated(self, outcomes: Tensor, expand: bool) -> Tensor:
        """The result of `enumerate_support`, from a list of the outcomes."""
        count = len(outcomes)
        lined_up = outcomes.reshape((count, *(1,) * len(self._batch_shape), *self._event_shape))
        return lined_up.expand(self._extended_shape((count,))) if expand else lined_up

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    def _declared(self, name: str) -> Any:
        """`arg_constraints` or `support`, or None if the subclass has left it out."""
        try:
            return getattr(self, name)
        except NotImplementedError:
            remedy = "Define it, or pass validate_args=False."
            warnings.warn(f"{type(self).__name__} has no {name} to validate with. {remedy}", stacklevel=4)
            return None

    def _validate_parameters(self) -> None:
        for name, constraint in (self._declared("arg_constraints") or {}).items():
            is_derived = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
            if not (is_derived or constraints.is_dependent(constraint)):
                self._require_within(constraint, f"the parameter {name}", getattr(self, name))

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"{type(self).__name__}: the value must be a tensor, not {type(value).__name__}")
        expected = self._extended_shape()
        pairs = zip(value.shape[::-1], expected[::-1])
        ends_as_event = value.shape[value.ndim - len(self._event_shape) :] == self._event_shape
        if not ends_as_event or any(given != own and 1 not in (given, own) for given, own in pairs):
            raise ValueError(
                f"{type(self).__name__}: a value of shape {list(value.shape)} does not fit the batch shape "
                f"{list(self._batch_shape)} and the event shape {list(self._event_shape)}"
            )
        if (support := self._declared("support")) is not None:
            self._require_within(support, "the value", value)

    def _check_value(self, value: Tensor) -> None:
        if self._validate_args:
            self._validate_sample(value)

    def _require_within(self, constraint: constraints.Constraint, what: str, value: Any) -> None:
        """A kernel does the check, so that it also holds under `vmap` and in each replay of a compiled call."""
        holds = constraint.check(value if isinstance(value, Tensor) else as_tensor(value)).all()
        subject = f"{type(self).__name__}: {what}"
        try:
            require_that(holds, subject, 0, f"must satisfy {type(constraint).__name__.lstrip('_')}", ValueError)
        except ValueError:
            raise ValueError(f"{subject} must satisfy {constraint!r}, but has invalid values:\n{value!r}") from None

    def __repr__(self) -> str:
        try:
            names = [name for name in self.arg_constraints if name in vars(self)]
        except NotImplementedError:
            names = []
        return f"{type(self).__name__}({', '.join(f'{name}: {_brief(vars(self)[name])}' for name in names)})"


def _brief(value: Any) -> str:
    return str(value.shape) if isinstance(value, Tensor) and value.numel() != 1 else f"{value}"


class ExponentialFamily(Distribution):
    """Distributions whose log-density is `<t(x), natural parameters> - log normaliser + carrier(x)`.

    A subclass that defines `_natural_params`, `_log_normalizer` and `_mean_carrier_measure` gets `entropy` and
    `kl_divergence`, since the gradient of the log normaliser is the mean of `t(x)`.
    """

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        raise self._lacks("_natural_params")

    def _log_normalizer(self, *natural_params: Any) -> Tensor:
        raise self._lacks("_log_normalizer")

    if TYPE_CHECKING:
        _mean_carrier_measure: Any
    else:

        @property
        def _mean_carrier_measure(self) -> float:
            raise self._lacks("_mean_carrier_measure")

    def entropy(self) -> Tensor:
        natural = tuple(self._natural_params)
        normaliser, slope = func.jvp(self._log_normalizer, natural, natural)
        return normaliser - slope - self._mean_carrier_measure
