"""Separate random states for a ClientApp's mods and for its handlers.

Flower's privacy mods draw noise from the global generators. If those were seeded from the scenario, anyone with the
scenario could subtract the noise.
"""

from collections.abc import Callable

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from ...hierarchy.protocol.flower_compat import rewrap_handlers
from ...sim.core.rng import seed_global_rngs_from_entropy

Handler = Callable[[Message, Context], Message]


def isolate_mod_randomness(app: ClientApp, seed_handler: Callable[[], None]) -> ClientApp:
    """Return a copy of `app` whose mods draw from OS entropy, and whose handlers run after `seed_handler()`.

    Handlers without mods are unchanged.
    """

    def run_mods(message: Message, context: Context, call_next: Handler) -> Message:
        seed_global_rngs_from_entropy()
        return call_next(message, context)

    def run_handler(message: Message, context: Context, call_next: Handler) -> Message:
        seed_handler()
        try:
            return call_next(message, context)
        finally:
            seed_global_rngs_from_entropy()

    return rewrap_handlers(app, run_mods, run_handler)
