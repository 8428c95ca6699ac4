"""The program of a `Worker`'s process. It reads a line of JSON for each call, and writes one in reply."""

import gc
import json
import os
import traceback
from collections.abc import Iterable
from importlib import import_module
from queue import SimpleQueue
from threading import Thread

from adamas.errors import AdamasError


def serve() -> None:
    # Libraries print, and on Windows some hang as they load if a thread is reading the standard input. So the
    # protocol moves to private copies of both streams.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    pending: SimpleQueue[str] = SimpleQueue()
    Thread(target=_read_requests, args=(requests, pending), daemon=True).start()
    while True:
        module, function, arguments = json.loads(pending.get())
        try:
            reply = {"result": getattr(import_module(module), function)(*arguments)}
        except AdamasError as error:
            reply = {"error": str(error), "traceback": []}
        except Exception as error:
            first_line = traceback.format_exception_only(error)[0].strip().partition("\n")[0]
            reply = {"error": first_line, "traceback": traceback.format_exc().splitlines()[-30:]}
        gc.collect()  # Otherwise it might run in the timed part of the next call.
        print(json.dumps(reply), file=replies, flush=True)


def _read_requests(requests: Iterable[str], pending: SimpleQueue[str]) -> None:
    """Queue each request, and end this process when the pipe closes, as it does however the parent ends."""
    for request in requests:
        pending.put(request)
    os._exit(0)


if __name__ == "__main__":
    serve()
