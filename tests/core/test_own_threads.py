"""lastcall's own threads."""

import threading

from lastcall.core.own_threads import in_thread


def test_work_that_is_waited_for_is_done_once_even_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    done = []
    thread = in_thread(done.append, "flushed")
    thread.join(1)
    thread.join()
    assert done == ["flushed"]
