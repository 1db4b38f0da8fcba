"""Lets one of several threads or processes that ask for the same do the work for all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from tunecli import cache
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.options import TuneOptions

# Beyond its own budget, a request waits for these seconds: another may have been suspended.
_PATIENCE = 60


@contextmanager
def request_lock(subject: object, options: TuneOptions, stopwatch: Stopwatch) -> Iterator[None]:
    """The log and the cache are to be read under it, so as to find what its last holder left there.
    `subject` names the workload or the model. Waiting takes nothing from the budget."""
    if options.seconds and not options.log:  # What is tuned is not kept.
        yield
        return
    log = options.log and os.path.realpath(options.log)
    wanted = options.targets, options.threads, options.sizes, options.rewrites, options.precision
    key = cache.key_of("request", subject, log, repr(wanted), bool(options.seconds))
    asked = monotonic()
    with cache.lock(key, (options.seconds or 0) + _PATIENCE):
        stopwatch.started += monotonic() - asked
        yield
