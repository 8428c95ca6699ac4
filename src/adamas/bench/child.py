"""What a `Worker` runs: a line of JSON in for each call, and one out for its result or its error."""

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
    # Libraries print, and on Windows some hang as they load if a thread is reading the standard input.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    waiting: SimpleQueue[str] = SimpleQueue()
    Thread(target=_listen, args=(requests, waiting), daemon=True).start()
    while True:
        module, function, arguments = json.loads(waiting.get())
        try:
            answer = {"result": getattr(import_module(module), function)(*arguments)}
        except AdamasError as error:
            answer = {"error": f"an error: {error}"}
        except Exception as error:
            summary = f"an exception: {traceback.format_exception_only(error)[0].strip()}"
            answer = {"error": "\n".join([summary, *traceback.format_exc().splitlines()[-30:]])}
        gc.collect()  # Now, and not in the next call's timed part.
        print(json.dumps(answer), file=answers, flush=True)


def _listen(requests: Iterable[str], waiting: SimpleQueue[str]) -> None:
    """However the parent ends, its pipe closes, and this process ends with it."""
    for request in requests:
        waiting.put(request)
    os._exit(0)


if __name__ == "__main__":
    serve()
