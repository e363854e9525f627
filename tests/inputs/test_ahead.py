import threading

import pytest

from spark_jobs.reading.ahead import READS, read_ahead


def test_reading_goes_on_while_a_batch_is_scored_but_only_so_far():
    taken, is_ahead = [], threading.Event()

    def reads():
        for number in range(100):
            taken.append(number)
            if number == READS:
                is_ahead.set()
            yield number

    batches = read_ahead(reads())
    assert next(batches) == 0
    assert is_ahead.wait(60)
    batches.close()
    assert taken == list(range(READS + 1))


def test_an_error_comes_after_the_rows_before_it():
    def reads():
        yield from range(10)
        raise OSError("damaged")

    batches = read_ahead(reads())
    assert [next(batches) for _ in range(10)] == list(range(10))
    with pytest.raises(OSError, match="damaged"):
        next(batches)
