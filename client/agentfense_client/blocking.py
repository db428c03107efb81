"""Makes synchronous methods of coroutines that never suspend, keeping their signatures and docs."""

import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


class Facade(Generic[T]):
    """A synchronous class, whose `_core` is the asynchronous one over a blocking transport."""

    _core: T

    @classmethod
    def around(cls, core: T) -> Self:
        facade = cls.__new__(cls)
        facade._core = core
        return facade


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    coroutine.close()
    raise TypeError("Something asynchronous was passed to the synchronous client")


def iterate(generator: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    try:
        while True:
            yield finish(generator.__anext__())
    except StopAsyncIteration:
        return
    finally:
        finish(generator.aclose())


def through(
    method: Callable[Concatenate[Any, P], T], convert: Callable[[T], U]
) -> Callable[Concatenate[Any, P], U]:
    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def synchronous(self: Facade[Any], /, *args: P.args, **kwargs: P.kwargs) -> U:
        return convert(method(self._core, *args, **kwargs))

    return synchronous


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    return through(method, finish)


def blocking_as(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]], wrap: Callable[[T], U]
) -> Callable[Concatenate[Any, P], U]:
    return through(method, lambda coroutine: wrap(finish(coroutine)))


def iterating(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Generator[T, None, None]]:
    return through(method, iterate)


def constructor(make: Callable[P, Coroutine[Any, Any, Any]], _: Callable[[], type[T]]) -> Callable[P, T]:
    """A class method. The second argument only tells a type checker what it returns."""
    function = getattr(make, "__func__")  # noqa: B009

    @functools.wraps(function, assigned=("__name__", "__doc__"))
    def synchronous(cls: type[Facade[Any]], /, *args: P.args, **kwargs: P.kwargs) -> Facade[Any]:
        return cls.around(finish(make(*args, **kwargs)))

    method: Any = classmethod(synchronous)
    typed: Callable[P, T] = method
    return typed
