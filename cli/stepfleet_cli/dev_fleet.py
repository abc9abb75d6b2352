"""Brings up the fleet of `stepfleet dev`, and takes it down again."""

import asyncio
import fcntl
import os
import signal
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from stepfleet.errors import ConfigError, StepfleetError, StoreUnavailableError
from stepfleet.project import load_app
from stepfleet.settings import DEV_ENV_FILE, ENV_FILE, STATE_DIR, Settings, load_settings
from stepfleet.store import api_keys
from stepfleet.store.connection import Store
from stepfleet_cli import dev_bindings
from stepfleet_cli.dev_redis import LOG_FILE, redis_command
from stepfleet_cli.dev_services import TENANT, Listener, Services, pause
from stepfleet_cli.dev_watch import Edits, try_app
from stepfleet_cli.supervisor import Supervised, say

KEY_FILE = STATE_DIR / "api-key"


async def run_fleet(port: int, workers: int, *, reload: bool) -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: task.cancelling() or task.cancel()
        )
    with suppress(asyncio.CancelledError):
        async with AsyncExitStack() as stack:
            edits = Edits() if reload else None
            services, store = await _start(stack, port, workers)
            await (_reload_on_edits(edits, services, store) if edits else asyncio.Future())


async def _start(stack: AsyncExitStack, port: int, workers: int) -> tuple[Services, Store]:
    lock = _lock_state_dir(stack)
    settings = load_settings()  # after the lock, which removes a killed fleet's variables
    listener = Listener(port)
    listener.hold()
    stack.callback(listener.release)
    # A socket's path may not be long, and the project's may be.
    redis_socket = Path(stack.enter_context(tempfile.TemporaryDirectory()), "redis.sock")
    redis_url, url = f"unix://{redis_socket}", f"http://127.0.0.1:{port}"
    # Redis shares the lock: if it outlives us, no second one may open its files.
    redis = Supervised("redis", redis_command(STATE_DIR, redis_socket), os.environ, (lock,))
    stack.push_async_callback(redis.stop)

    store = await stack.enter_async_context(
        Store(settings.model_copy(update={"redis_url": redis_url}))
    )
    while not await _answers(store):
        await pause([redis], f"See {STATE_DIR / LOG_FILE}.")
    variables = {
        "STEPFLEET_REDIS_URL": redis_url,
        "STEPFLEET_BROKER_URL": redis_url,
        "STEPFLEET_URL": url,
        "STEPFLEET_API_KEY": await _dev_key(store),
    }
    services = Services(listener, workers, variables)
    stack.push_async_callback(services.stop)
    services.start(settings)
    if await asyncio.to_thread(_needs_consumer, settings):
        services.add_consumer()
    await services.until_ready(store)
    redis.restart_from_now_on()
    services.publish()
    stack.callback(DEV_ENV_FILE.unlink, missing_ok=True)
    _greet(url)
    return services, store


async def _reload_on_edits(edits: Edits, services: Services, store: Store) -> None:
    bound, is_down, is_behind = dev_bindings.bound(), False, False
    while True:
        changed = await edits.next()
        # The services read manifests afresh by themselves.
        only_manifests = all(p.parent == Path("agents") and p.suffix != ".py" for p in changed)
        if only_manifests and dev_bindings.bound().items() <= bound.items() and not is_down:
            continue
        try:
            settings = load_settings(env_files=(ENV_FILE,))
            app = await try_app()
            if not (is_behind or any(map(app.uses, changed))):
                say("dev", f"{changed[0]} changed, but the app does not import it.")
                continue
            say("dev", f"{changed[0]} changed. Reloading.")
            await services.make_way()
            bound, is_down = dev_bindings.bound(), True
            services.start(settings)
            if app.has_consumers:
                services.add_consumer()
            await services.until_ready(store)
        except StepfleetError as error:
            is_behind = True
            if is_down:
                services.listener.release()  # or callers would hang until the fix
            state = "The fleet waits for a fix." if is_down else "The earlier code still serves."
            say("dev", f"{error.message}\nNot reloaded. {state}")
        else:
            is_down = is_behind = False
            say("dev", "Reloaded.")


def _needs_consumer(settings: Settings) -> bool:
    try:
        return bool(load_app(settings).consumers)
    except Exception:  # the services will say what is wrong with the app
        return True


def _lock_state_dir(stack: AsyncExitStack) -> int:
    STATE_DIR.mkdir(exist_ok=True)
    STATE_DIR.chmod(0o700)
    (STATE_DIR / ".gitignore").write_text("*\n")
    lock = stack.enter_context((STATE_DIR / "dev.lock").open("w"))
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ConfigError("`stepfleet dev`, or its Redis, already runs in this folder.") from None
    DEV_ENV_FILE.unlink(missing_ok=True)
    return lock.fileno()


async def _answers(store: Store) -> bool:
    try:
        return bool(await store.execute("PING"))
    except StoreUnavailableError:
        return False


async def _dev_key(store: Store) -> str:
    if KEY_FILE.exists() and await api_keys.authenticate(store, key := KEY_FILE.read_text()):
        return key
    key = await api_keys.create(store, TENANT, ["*"], subject="dev")
    KEY_FILE.write_text(key)
    return key


def _greet(url: str) -> None:
    # Output that is not a terminal may be a log, which must not get the key.
    way_in = f"#key={KEY_FILE.read_text()}" if sys.stdout.isatty() else f" (key in {KEY_FILE})"
    print(
        f"\nStepfleet is ready at {url} (API docs at /docs). Ctrl-C stops it.\n"
        f"  In a browser:    {url}/console/{way_in}\n"
        '  In this folder:  stepfleet run AGENT "TEXT"\n'
        f'  With curl:       -H "Authorization: Bearer $(cat {KEY_FILE})"\n',
        flush=True,
    )
