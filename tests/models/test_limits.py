"""The store's side of provider limits. `test_on_the_fleet.py` has them at work."""

from stepfleet.store.provider_limits import Call, ask, release


async def calls_of_live_runs(store, count):
    runs = [store.key("acme", "run", str(number)) for number in range(count)]
    for run in runs:
        await store.execute("HSET", run, "status", "waiting")
    return [Call("p", f"{run} call") for run in runs]


async def test_asking_twice_takes_one_slot(store):
    first, second, third = await calls_of_live_runs(store, 3)
    admitted = [(await ask(store, call, 0, 2))[0] for call in (first, first, second, third)]
    assert admitted == [True, True, True, False]
    await release(store, first, 1)
    assert (await ask(store, third, 0, 2))[0]


async def test_one_slow_call_does_not_send_the_line_away_for_long(store):
    slow, *others = await calls_of_live_runs(store, 50)
    await ask(store, slow, 0, 1)
    await release(store, slow, 600)
    assert max([(await ask(store, call, 0, 1))[1] for call in others]) <= 1


async def test_ended_runs_keep_no_place_in_line(store):
    *crowd, late = await calls_of_live_runs(store, 21)
    waits = [(await ask(store, call, 10, 0))[1] for call in crowd]
    assert waits[-1] > 150
    for call in crowd:
        await store.execute("HSET", call.caller.split()[0], "status", "cancelled")
    admitted, wait = await ask(store, late, 10, 0)
    assert not admitted and wait < 10
