"""The real queue under open-loop arrivals, on a simulated clock, and large images beside small ones."""

import heapq
import itertools
import math
import random
import threading
from concurrent.futures import CancelledError, Future
from types import SimpleNamespace

import pytest

from dcformer.common.errors import ImageTooLarge
from dcformer.runtime.tasks.classify import CLASSIFY
from dcformer.server.core import queues
from dcformer.server.core.memory import MIB, MemoryPlan
from dcformer.server.core.queues import Arrival, ImageMemory, Patience, ServiceWorkers, Shed, TimedJob, TimedQueue
from dcformer.server.core.request import USABLE_TIME
from dcformer.server.core.state import SharedState

THREADS, DEADLINE = 2, 60


@pytest.fixture
def simulate(monkeypatch):
    """Takes when each client comes and how long it waits. Gives each one's outcome, and when that came."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(queues, "time", clock)

    def run(clients, seconds_an_image, images=1, measured=False):
        patience, rng, order = Patience(), random.Random(0), itertools.count()
        queue = TimedQueue(THREADS, patience, SharedState())
        for _ in range(300 * measured):
            queue.measure(seconds_an_image / THREADS)
        events, outcomes, unanswered = [], {}, {}

        def at(time, *action):
            heapq.heappush(events, (time, next(order), *action))

        def end(arrival, outcome):
            if arrival not in outcomes:
                outcomes[arrival] = outcome, clock.now - arrival.time
                if outcome == "left":
                    patience.note_departure(clock.now - arrival.time)
                for future in unanswered.pop(arrival, ()):
                    queue.waiting.pop(future, None)

        def arrive(arrival, waits):
            if queue.expected_wait(images) > USABLE_TIME * DEADLINE:
                return end(arrival, "refused")
            unanswered[arrival] = [Future() for _ in range(images)]
            for future in unanswered[arrival]:
                queue.waiting[future] = TimedJob(None, future, arrival)
                future.add_done_callback(lambda _: at(clock.now, end, arrival, "dropped"))
            at(clock.now + min(waits, DEADLINE), end, arrival, "left" if waits < DEADLINE else "late")

        def finish(job, seconds):
            queue.running -= 1
            queue.measure(seconds / THREADS)
            if job.arrival in unanswered:
                unanswered[job.arrival].remove(job.future)
                if not unanswered[job.arrival]:
                    end(job.arrival, "answered")

        arrivals = [Arrival(time, time + DEADLINE) for time, _ in clients]
        for arrival, (time, waits) in zip(arrivals, clients, strict=True):
            at(time, arrive, arrival, waits)
        while events:
            clock.now, _, action, *arguments = heapq.heappop(events)
            action(*arguments)
            while queue.waiting and queue.running < THREADS:
                queue.running += 1
                seconds = seconds_an_image * rng.uniform(0.5, 1.5)
                at(clock.now + seconds, finish, queue.take(), seconds)
        return [outcomes[arrival] for arrival in arrivals]

    return run


def poisson(rate, seconds):
    rng = random.Random(1)
    times = itertools.accumulate(rng.expovariate(rate) for _ in itertools.count())
    return list(itertools.takewhile(lambda time: time < seconds, times))


def count(outcomes, kind):
    return sum(outcome == kind for outcome, _ in outcomes)


@pytest.mark.parametrize("load", [2, 4])
@pytest.mark.parametrize(("seconds_an_image", "images"), [(0.02, 1), (0.8, 1), (0.1, 8)])
def test_clients_that_give_up_after_two_seconds_get_most_of_the_capacity(simulate, load, seconds_an_image, images):
    capacity = THREADS / seconds_an_image / images
    seconds = 1000 / capacity
    outcomes = simulate([(time, 2) for time in poisson(load * capacity, seconds)], seconds_an_image, images)
    assert count(outcomes, "answered") > 0.9 * capacity * seconds


def test_patient_clients_are_not_starved_by_those_who_give_up(simulate):
    clients = [(time, 2 if number % 10 else math.inf) for number, time in enumerate(poisson(60, 30))]
    patient = simulate(clients, 0.1)[::10]
    assert count(patient, "answered") == len(patient) and max(waited for _, waited in patient) < 4


@pytest.mark.parametrize("measured", [False, True])
def test_a_burst_that_fits_is_answered_whole_and_in_order(simulate, measured):
    outcomes = simulate([(number / 1000, math.inf) for number in range(900)], 0.1, measured=measured)
    assert count(outcomes, "answered") == 900
    waits = [waited for _, waited in outcomes[::10]]
    assert waits == sorted(waits)


@pytest.mark.parametrize("measured", [False, True])
def test_what_does_not_fit_in_a_burst_is_refused_and_never_late(simulate, measured):
    outcomes = simulate([(number / 1000, math.inf) for number in range(600)], 0.6, measured=measured)
    assert count(outcomes, "late") == 0 and count(outcomes, "answered") > 0.85 * DEADLINE * THREADS / 0.6
    if measured:
        assert count(outcomes, "answered") + count(outcomes, "refused") == 600
    else:
        assert sum(outcome == "dropped" and waited < 10 for outcome, waited in outcomes) > 300


def test_large_images_wait_apart_and_one_that_cannot_fit_is_refused():
    state, release, entered = SharedState(), threading.Event(), threading.Semaphore(0)
    MemoryPlan.of(700 * MIB, tasks=1).publish(state)
    workers = ServiceWorkers(CLASSIFY, 0, ImageMemory(state), state)

    def decode(size, hold=False):
        def job():
            with workers.reserve(size * MIB):
                entered.release()
                return not hold or release.wait(60)

        return workers.submit(job)

    large = [decode(400, hold=True)]
    assert entered.acquire(timeout=60)
    large += [decode(400, hold=True) for _ in range(workers.size + 2)]
    try:
        assert decode(10).result(60) and entered.acquire() and not entered.acquire(timeout=0.05)
        with pytest.raises(ImageTooLarge, match="has memory for 420"):
            decode(500).result(60)
        MemoryPlan.of(700 * MIB, tasks=1, loading=True).publish(state)
        with pytest.raises(Shed, match="loads a model"):
            decode(400).result(60)
        for future in large[1:]:
            workers.abandon(future)
        assert sum(future.done() and isinstance(future.exception(), CancelledError) for future in large) >= 2
    finally:
        release.set()
    assert large[0].result(60)


@pytest.mark.parametrize("tasks", [1, 3])
def test_the_budgets_together_stay_within_the_spare_memory(tasks):
    steady, loading = (MemoryPlan.of(1500 * MIB, tasks, loading) for loading in (False, True))
    for plan, most in (steady, 1500), (loading, 1000):
        assert 0.95 * most * MIB < plan.uploads + tasks * plan.each_task + plan.large <= most * MIB
    assert loading.largest == steady.large
