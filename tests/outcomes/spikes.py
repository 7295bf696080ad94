"""Plays a foreign program that takes free memory for a moment."""

import contextlib
import threading


def take_free(machine, spike):
    """Returns the size. What a test took between the look and the taking is given back."""
    card = machine.cards[spike.card]
    size = (card.total - card.used) * spike.percent // 100
    machine.use_foreign(size, spike.card)
    excess = max(card.used - card.total, 0)
    machine.use_foreign(-excess, spike.card)
    return size - excess


def play(machine, spikes, begun, ended):
    while not begun.exists():
        if ended.wait(0.02):
            return
    for spike in spikes:
        if ended.wait(spike.after):
            return
        size = take_free(machine, spike)
        ended.wait(spike.lasts)
        machine.use_foreign(-size, spike.card)


@contextlib.contextmanager
def foreign_spikes(rig, spikes):
    """The spikes start once a test has left its mark, and none outlasts the block."""
    begun, ended = rig.work / "begun", threading.Event()
    begun.unlink(missing_ok=True)
    thread = threading.Thread(target=play, args=(rig.machine, spikes, begun, ended))
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
