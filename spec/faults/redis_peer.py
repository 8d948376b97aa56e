"""redis-py's side of redis.lua. Its sockets get a timeout of 2 s, as by default they have none."""
import itertools
import sys
import threading
import time

sys.path.append("spec/support")
from redis_connect import connect, serve

OUTCOMES = {size: {"errors": 0, "acknowledged": []} for size in (1, 20)}
STOPPING = threading.Event()
MARKS, WRITERS = [], []


def send(db, key, first, size):
    if size == 1:
        return db.rpush(key, first)
    pipeline = db.pipeline(transaction=False)
    for number in range(first, first + size):
        pipeline.rpush(key, number)
    return pipeline.execute()


def write(prefix, size):
    db, outcome = connect(socket_timeout=2), OUTCOMES[size]
    for first in itertools.count(1, size):
        try:
            send(db, f"{prefix}{size}", first, size)
            if MARKS:
                outcome["acknowledged"].append((first, time.monotonic() - MARKS[0]))
            rest = 0.01
        except Exception:  # its cluster client also raises outside its own hierarchy
            outcome["errors"] += len(MARKS)
            rest = 0.05
        if STOPPING.wait(rest):
            return


def start(prefix):
    for size in OUTCOMES:
        WRITERS.append(threading.Thread(target=write, args=(prefix, size), daemon=True))
        WRITERS[-1].start()


def stop():
    ended = time.monotonic() - MARKS[0]
    STOPPING.set()
    for writer in WRITERS:
        writer.join(3)
    return [dict(outcome, ended=ended) for outcome in OUTCOMES.values()]


serve(start=start, mark=lambda: MARKS.append(time.monotonic()), stop=stop)
