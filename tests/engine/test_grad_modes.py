"""`no_grad` on functions that pause: the mode holds inside them, and never for their caller."""

import asyncio
import inspect

import pytest
from support.helpers import leaf

import imperative as paddle
from imperative import is_grad_enabled


def test_a_generator_takes_send_and_throw():
    w = leaf([1.0])

    @paddle.no_grad()
    def agent():
        gain = 1
        while True:
            try:
                gain = yield w * gain
            except KeyError:
                gain = -1

    run = agent()
    results = [next(run), run.send(5), run.throw(KeyError())]
    assert [(x.item(), x.stop_gradient) for x in results] == [(1, True), (5, True), (-1, True)]
    assert is_grad_enabled()
    with pytest.raises(ZeroDivisionError):
        run.throw(ZeroDivisionError())
    assert is_grad_enabled()


def test_a_generator_returns_and_cleans_up_in_its_mode():
    seen = []

    @paddle.no_grad
    def generate():
        try:
            yield
            return "done"
        finally:
            seen.append(is_grad_enabled())

    def delegate():
        seen.append((yield from generate()))

    next(closed := generate())
    closed.close()
    list(delegate())
    assert seen == [False, False, "done"]


def test_a_block_within_a_generator_lasts_over_a_yield():
    @paddle.no_grad()
    def generate():
        with paddle.enable_grad():
            yield is_grad_enabled()
            yield is_grad_enabled()
        yield is_grad_enabled()

    with paddle.no_grad():
        seen = [(inside, is_grad_enabled()) for inside in generate()]
    assert seen == [(True, False), (True, False), (False, False)]


def test_a_coroutine_keeps_its_mode_from_other_tasks():
    async def watch():
        seen = []
        for _ in range(3):
            await asyncio.sleep(0)
            seen.append(is_grad_enabled())
        return seen

    async def both():
        return await asyncio.gather(quiet(), watch())

    quiet = paddle.no_grad()(watch)
    assert inspect.iscoroutinefunction(quiet)
    assert asyncio.run(both()) == [[False] * 3, [True] * 3]


def test_a_coroutine_is_cancelled_in_its_mode():
    @paddle.no_grad()
    async def wait():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return is_grad_enabled()

    async def cancel():
        task = asyncio.create_task(wait())
        await asyncio.sleep(0)
        task.cancel()
        return await task

    assert asyncio.run(cancel()) is False


def test_an_asynchronous_generator_takes_asend_athrow_and_aclose():
    seen = []

    @paddle.no_grad()
    async def stream(count):
        sent = None
        try:
            for _ in range(count):
                await asyncio.sleep(0)
                try:
                    sent = yield sent, is_grad_enabled()
                except KeyError:
                    sent = "caught"
        finally:
            await asyncio.sleep(0)
            seen.append(is_grad_enabled())

    async def use():
        run = stream(9)
        seen.extend([await anext(run), await run.asend(5), await run.athrow(KeyError())])
        await run.aclose()
        seen.append([is_grad_enabled() async for _ in stream(2)])

    asyncio.run(use())
    assert seen == [(None, False), (5, False), ("caught", False), False, False, [True, True]]
