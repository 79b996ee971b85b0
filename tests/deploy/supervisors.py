"""For tests that take a SuperNode's tasks themselves."""

from contextlib import nullcontext, suppress

from fedmeta.protocol.supernode import serve_tasks


class _Done(BaseException):
    pass


class _Until:
    answering = nullcontext

    def __init__(self, is_done, report):
        self._is_done, self.report = is_done, report

    def idle(self):
        if self._is_done():
            raise _Done


def serve_until(is_done, address, secret, app, report=lambda problem: None):
    with suppress(_Done):
        serve_tasks(address, secret, app, _Until(is_done, report))
