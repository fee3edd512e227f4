"""Runs a model's `forward` on placeholders, and notes each operator that it calls.

Autograd is left out, so that operators arrive whole: a linear layer as `linear`, and not as the
transpose and the product that autograd would see. What needs a gradient is worked out here.
"""

import gc
import sys
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn
from torch.utils import checkpoint

from .._errors import UnsupportedModelError
from .._torch_internals import (
    MAY_SWAP_DATA,
    READ_NUMBER,
    TorchDispatchMode,
    active_modes,
    exchange,
    function_of,
    may_be_in_function,
    outside_modes,
    without_autograd,
)
from .autocast import Casting, Regions
from .functions import Functions
from .idioms import allowing_idioms
from .opaque import keeping_whole
from .operators import traits_of
from .placeholder import Placeholder
from .places import Place, Places
from .recording import Call, Geometry, Operand, Recording, Symbol, map_arguments, with_operands
from .shapes import NeedsValuesError, Outcome, Result, outcome_of
from .watch import Watch

# In place, they overwrite every element with a random number.
_FILLERS = {"bernoulli", "cauchy", "exponential", "geometric", "log_normal", "normal", "random"}
_FILLERS |= {"uniform"}

Draw = Callable[[Callable[[], Tensor], Geometry], Tensor]


class TensorArgument(NamedTuple):
    geometry: Geometry
    needs_gradient: bool


class FunctionUse(NamedTuple):
    """A call of a custom autograd.Function that was to get a gradient."""

    function: Any
    arguments: list[Any]  # With a TensorArgument for each tensor that is not a parameter.
    place: Place


class Recorder(TorchDispatchMode):
    """For one call of a model.

    The model may read the values of what depends neither on `inputs` nor on `changing`. If there is
    a `draw`, it is asked for the random tensors that depend on no other, as `randn` makes them.
    With `follows_autocast`, tensors have the types that autocast gives them. The custom functions
    that are `opaque` are each recorded as one call.
    """

    def __init__(
        self,
        model: nn.Module,
        inputs: Sequence[Tensor],
        *,
        changing: Iterable[Tensor] = (),
        draw: Draw | None = None,
        follows_autocast: bool = False,
        shows_widening: bool = False,
        opaque: Iterable[Any] = (),
    ) -> None:
        super().__init__()
        self.recording = Recording()
        self.shows_widening = shows_widening  # Whether `float()` is recorded even on 32 bits.
        self.places = Places(model)
        self.functions: list[FunctionUse] = []
        self.hooks: list[Place] = []  # Where the model asked for a tensor's gradient.
        self.leaves: dict[int, Place] = {}  # Its own tensors that it made require a gradient.
        self._draw, self._opaque = draw, opaque
        self._regions = Regions(follows=follows_autocast)
        self._changing = set(map(id, changing))
        self._numbers: dict[int, int] = {}  # Of the given tensors, by id.
        self._made: list[weakref.ref[Placeholder]] = []
        # A symbol needs a gradient if its family does: the views that autograd would connect.
        self._families: list[int] = []
        self._needing: set[int] = set()
        self._in_functions: set[int] = set()  # The symbols that custom functions made.
        self._latest_function: object = None
        # Autograd's own views of the arguments that a custom function returns as they are.
        self._passed: list[tuple[Tensor, Place]] = []
        self.recording.inputs = list(dict.fromkeys(map(self.symbol_of, inputs)))
        self.recording.varying.update(self.recording.inputs)

    def record(self, function: Callable[[], Any]) -> Any:
        try:
            with (
                self._regions.watching(),
                allowing_idioms(tracing=True),
                without_autograd(),
                _without_collection(),
                keeping_whole(self._opaque, is_recording),
                Watch(self) as watch,
                self,
            ):
                result = function()
            watch.selections.refuse_survivors()
            self._note_passing_functions()
            return result
        finally:
            self._latest_function, self._passed = None, []

    def survivors(self) -> list[Placeholder]:
        """The placeholders that something still holds."""
        return [one for made in self._made if (one := made()) is not None]

    def fill_constants(self) -> None:
        """Gives their values to the survivors that depend on no input, as those in a cache do."""
        recording = self.recording
        for one in self.survivors():
            if recording.memory(one.symbol) not in recording.varying and not one.requires_grad:
                with suppress(UnsupportedModelError):  # It comes from another call's placeholder.
                    one.become(
                        *recording.evaluate([one.symbol], recording.given, len(recording.calls))
                    )

    def is_shared(self, tensor: Tensor) -> bool:
        """Whether its memory is an input's, or something else holds a view of it."""
        memory = self.recording.memory(self.symbol_of(tensor))
        views = (one for one in self.survivors() if self.recording.memory(one.symbol) == memory)
        return memory in self.recording.inputs or any(one is not tensor for one in views)

    def start_gradient(self, tensor: Tensor) -> None:
        """For `requires_grad_()` within the model."""
        if not isinstance(tensor, Placeholder):
            self._needing.add(self.symbol_of(tensor))
        elif not tensor.requires_grad and tensor.recording is self.recording:
            self.leaves[tensor.symbol] = self.place()

    def place(self) -> Place:
        return self.places.of(sys._getframe(1))

    def refuse(self, problem: str) -> NoReturn:
        raise UnsupportedModelError(f"{self.place()} {problem}")

    def refuse_changing_shape(self, what: str, place: Place) -> NoReturn:
        raise UnsupportedModelError(f"{place} {_changing_shape(what)}")

    def varies(self, tensor: Tensor) -> bool:
        return self.recording.memory(self.symbol_of(tensor)) in self.recording.varying

    def symbol_of(self, tensor: Tensor) -> int:
        if type(tensor) is Placeholder and tensor.recording is self.recording:
            return tensor.symbol
        if (symbol := self._numbers.get(id(tensor))) is None:
            if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
                self.refuse("uses a tensor that is sparse, nested or without values")
            symbol = self._numbers[id(tensor)] = self._add(Geometry.of(tensor), None)
            self.recording.given[symbol] = tensor
            if tensor.requires_grad:
                self._needing.add(symbol)
            if id(tensor) in self._changing:
                self.recording.varying.add(symbol)
        return symbol

    def needs_gradient(self, tensor: Tensor, *, in_function: bool = False) -> bool:
        symbol = self.symbol_of(tensor)
        if symbol in self._in_functions and not in_function and not tensor.requires_grad:
            return False  # Autograd itself marks what a custom function returns.
        return self._families[symbol] in self._needing

    def values_of(self, tensors: Sequence[Tensor], use: str) -> list[Tensor]:
        """Computes tensors now, or refuses the `use` that needs them."""
        recording, symbols = self.recording, list(map(self.symbol_of, tensors))
        if not recording.varying.isdisjoint(map(recording.memory, symbols)):
            self.refuse(use)
        with outside_modes():
            return recording.evaluate(symbols, recording.given, len(recording.calls))

    def reshape_in_place(self, tensor: Tensor, view: Placeholder) -> None:
        if not isinstance(tensor, Placeholder):
            self.refuse("changes the shape of an input or a weight in place; leave out the `_`")
        exchange(tensor, view)
        tensor.symbol, view.symbol = view.symbol, tensor.symbol

    def _add(self, geometry: Geometry, memory: int | None, family: int | None = None) -> int:
        symbol = len(self.recording.symbols)
        self.recording.symbols.append(Symbol(geometry, symbol if memory is None else memory))
        self._families.append(symbol if family is None else family)
        return symbol

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        traits, kwargs = traits_of(op), kwargs or {}
        if "out" in kwargs:
            return self._into(kwargs.pop("out"), op, args, kwargs)
        if traits.name == MAY_SWAP_DATA:
            return True
        if traits.title == "aten.detach_" and not self.needs_gradient(args[0]):
            return args[0]  # It ends `torch.tensor`.
        if torch.Tag.inplace_view in op.tags:
            self.refuse(f"calls {traits.title}, which changes a tensor's shape in place")
        if traits.name == "lift_fresh":  # A new `torch.tensor`, which the model is free to change.
            op = torch.ops.aten.clone.default
        elif (
            traits.name == "batch_norm"
            and args[3] is None
            and args[5]
            and self._draw
            and self.varies(args[0])
        ):
            spare = [torch.ones(args[0].shape[1]) for _ in range(2)]  # The runtime updates some.
            args = (*args[:3], *spare, *args[5:])
        return self._call(op, args, kwargs)

    def _into(self, out: Tensor, op: Any, args: Any, kwargs: Any) -> Any:
        with self:
            result = op.overloadpacket(*args, **kwargs)
        if not isinstance(result, Tensor) or result.shape != out.shape:
            self.refuse(
                f"calls {traits_of(op).title} with an out= of another shape; leave that out"
            )
        return self._call(torch.ops.aten.copy_.default, (out, result), {})

    def _call(self, op: Any, args: Any, kwargs: Any) -> Any:
        tensors: list[Tensor] = []

        def abstract(argument: Any) -> Any:
            if not isinstance(argument, Tensor):
                return argument
            tensors.append(argument)
            return Operand(len(tensors) - 1)

        arguments = map_arguments(abstract, args), map_arguments(abstract, kwargs)
        traits, text, operands = traits_of(op), repr(arguments), list(map(self.symbol_of, tensors))
        try:
            casting, (results, container) = self._outcome(op, arguments, text, operands)
        except NeedsValuesError:
            return self._compute(op, arguments, tensors)
        if not results and not traits.writes:
            return None if container is type(None) else []
        if container is None and not traits.writes and results[0].is_operand:
            return tensors[results[0].view_of or 0]
        fills = traits.writes and traits.name in _FILLERS
        if self._draw and traits.random and len(tensors) == (fills or traits.unread == 0):
            drawn = self._drawn(op, arguments, operands, results[0].geometry)
            aten = torch.ops.aten
            if fills:
                return self._call(aten.copy_.default, (tensors[0], drawn), {})
            return self._call(aten.clone.default, (drawn,), {})
        if traits.writes and not isinstance(arguments[0][0], Operand):
            self.refuse(f"calls {traits.title}, which changes a list of tensors; loop over them")
        made = self._note(op, arguments, text, tensors, results, casting)
        return made[0] if container is None else container(made)

    def _outcome(
        self, op: Any, arguments: Any, text: str, operands: list[int]
    ) -> tuple[Casting, Outcome]:
        geometries = list(map(self.recording.geometry, operands))
        casting = self._regions.casting(op, [one.dtype for one in geometries])

        def outcome(dtype: torch.dtype | None) -> tuple[Casting, Outcome]:
            given = [one.converted(dtype) for one in geometries] if dtype else geometries
            own = casting if dtype == casting.operands else casting._replace(operands=dtype)
            return own, outcome_of(op, arguments, text, given)

        try:
            found = outcome(casting.operands)
        except RuntimeError:
            if not casting.narrow or traits_of(op).writes:
                raise
            found = outcome(torch.float32)  # Autocast would have converted within the operator.
        is_view = found[0].operands and any(one.view_of is not None for one in found[1][0])
        return outcome(None) if is_view else found

    def _drawn(self, op: Any, arguments: Any, operands: list[int], geometry: Geometry) -> Tensor:
        def draw() -> Any:
            blanks = [self.recording.geometry(one).zeros().contiguous() for one in operands]
            args, kwargs = with_operands(arguments, blanks)
            return op(*args, **kwargs)

        assert self._draw
        with outside_modes():
            return self._draw(draw, geometry)

    def _compute(self, op: Any, arguments: Any, tensors: list[Tensor]) -> Any:
        """For a call that gives a number, or a tensor whose shape depends on values."""
        traits = traits_of(op)
        if traits.name in (READ_NUMBER, "allclose", "equal", "is_nonzero", "item"):
            use = Watch.NEEDS_VALUES
        else:
            use = _changing_shape(traits.title + " by a mask" * (traits.name == "index"))
            if traits.writes or any(map(self.needs_gradient, tensors)):
                self.refuse(use)
        args, kwargs = with_operands(arguments, self.values_of(tensors, use))
        with outside_modes():
            return op(*args, **kwargs)

    def _enclosing_function(self) -> bool:
        """Whether a custom autograd.Function is running."""
        if not may_be_in_function():
            return False
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
        if self._latest_function in frames:
            return True
        ours = next(place for place, one in enumerate(frames) if one.f_code is _RECORD)
        functions = Functions()
        self._latest_function = frame = functions.outermost(frames[:ours])
        if frame:
            self._note_function(functions, frame)
        return frame is not None

    def _note_function(self, functions: Functions, frame: FrameType) -> None:
        function, args = functions.call_in(frame)
        if function.__module__ == checkpoint.__name__:  # It only saves the inputs.
            return

        def describe(argument: Any) -> Any:
            if not isinstance(argument, Tensor) or isinstance(argument, nn.Parameter):
                return argument
            return TensorArgument(Geometry.of(argument), self.needs_gradient(argument))

        if any(self.needs_gradient(one) for one in args if isinstance(one, Tensor)):
            place = self.places.of(frame.f_back)
            self.functions.append(FunctionUse(function, list(map(describe, args)), place))

    def _note_passing_functions(self) -> None:
        """If one has called no operator, its tensor is all that is known of its arguments."""
        known = {(use.function, use.place) for use in self.functions}
        for tensor, place in self._passed:
            function = function_of(tensor.grad_fn)
            if function and (function, place) not in known:
                self.functions.append(
                    FunctionUse(function, [TensorArgument(Geometry.of(tensor), True)], place)
                )

    def _note(
        self,
        op: Any,
        arguments: Any,
        text: str,
        tensors: list[Tensor],
        results: list[Result],
        casting: Casting,
    ) -> list[Tensor]:
        recording, traits = self.recording, traits_of(op)
        in_function = self._enclosing_function()
        passes = not in_function and traits.name in ("view", "view_as") and may_be_in_function()
        in_function = in_function or passes or traits.name == "function"
        tracked = (in_function or torch.is_grad_enabled()) and traits.name != "detach"
        operands = tuple(map(self.symbol_of, tensors))
        carrying = tuple(
            tracked and place != traits.unread and self.needs_gradient(one, in_function=in_function)
            for place, one in enumerate(tensors)
        )
        if traits.writes and not carrying[0] and isinstance(tensors[0], Placeholder):
            memory = recording.memory(operands[0])
            if self._families[memory] in self._needing and memory in recording.varying:
                self.refuse(
                    f"calls {traits.title} behind autograd's back, on a tensor that needs a "
                    "gradient; write it as x + (f(x) - x).detach()"
                )
        made = [self._result(one, tensors, any(carrying), tracked, in_function) for one in results]
        symbols = tuple(map(self.symbol_of, made))
        call = Call(
            op, text, operands, symbols, tracked, carrying, arguments, self.place(), casting
        )
        recording.calls.append(call)
        for one in made:
            if isinstance(one, Placeholder):
                one.place = call.place
        if passes:
            self._passed.append((made[0], call.place))
        if traits.random or not recording.varying.isdisjoint(map(recording.memory, call.read)):
            recording.varying.update(map(recording.memory, (*symbols, *call.statistics)))
        return made

    def _result(
        self, result: Result, tensors: list[Tensor], carries: bool, tracked: bool, in_function: bool
    ) -> Tensor:
        dtype = result.geometry.dtype
        carries = carries and (dtype.is_floating_point or dtype.is_complex)
        shows = carries and not in_function
        if result.view_of is None:
            symbol = self._add(result.geometry, None)
        elif result.is_operand:
            same = tensors[result.view_of]
            if carries:
                self._needing.add(self._families[self.symbol_of(same)])
            if shows and isinstance(same, Placeholder) and not same.requires_grad:
                same.requires_grad = True
            return same
        else:
            base = self.symbol_of(tensors[result.view_of])
            cut = not tracked or (self._families[base] in self._needing and not carries)
            family = None if cut else self._families[base]
            symbol = self._add(result.geometry, self.recording.memory(base), family)
        if carries:
            self._needing.add(self._families[symbol])
        if in_function:
            self._in_functions.add(symbol)
        made = Placeholder.of(result.geometry, requires_grad=shows)
        made.symbol, made.recording = symbol, self.recording
        self._made.append(weakref.ref(made))
        return made


@contextmanager
def _without_collection() -> Iterator[None]:
    """A long recording would set off full collections, each through all of PyTorch's objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _changing_shape(what: str) -> str:
    return (
        f"calls {what}, whose result's shape may depend on the data. Use torch.where, or wrap only "
        "the part of the model that comes before it"
    )


def is_recording() -> bool:
    return any(isinstance(mode, Recorder) for mode in active_modes())


_RECORD = Recorder.record.__code__
