"""Several HTTP processes in front of one device."""

import contextlib
import select
import sys
from pathlib import Path

import pytest
from service import FAULTY, device_held, has_ended, jpeg, read_reply, serving, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return tmp_path_factory.mktemp("faults")


@pytest.fixture(scope="module")
def several(tiny_options, faults):
    with serving(*tiny_options, "--workers", 3, "--max-requests", 9, command=FAULTY, FAULTS=str(faults)) as service:
        service.client.headers["connection"] = "close"  # so that it is in no count of connections
        assert service.answers("/readyz")
        yield service
        assert "Traceback" not in service.log.read_text()


def clients_of(process):
    return {connection.raddr.port for connection in process.net_connections("tcp") if connection.raddr}


def begin(service, stack, images):
    """Send each image on a connection of its own, and return those once the HTTP processes have them."""
    wait_until(lambda: not any(map(clients_of, service.children())))
    sockets = [stack.enter_context(service.begin_upload(len(image), image)) for image in images]
    wait_until(lambda: sum(len(clients_of(child)) for child in service.children()) == len(images))
    return sockets


def test_answers_are_those_of_one_process(several, service):
    images = [jpeg(n) for n in range(8)] + [b""]
    assert several.batch(images).json() == service.batch(images).json()
    assert not any("libtorch" in Path(f"/proc/{child.pid}/maps").read_text() for child in several.children())


def test_connections_spread_evenly_and_the_limit_is_for_them_all(several, faults):
    with contextlib.ExitStack() as stack:
        with device_held(faults):
            sockets = begin(several, stack, [jpeg()] * 12)
            assert [len(clients_of(child)) for child in several.children()] == [4, 4, 4]
            wait_until(lambda: len(select.select(sockets, [], [], 0)[0]) >= 3)
            assert several.answers("/readyz")
        assert sorted(read_reply(connection).status_code for connection in sockets) == [200] * 9 + [503] * 3


def test_a_killed_process_is_replaced_and_no_other_answer_is_lost_or_swapped(several, service, faults):
    images = [jpeg(n) for n in range(9)]
    expected = [service.classify(image).json() for image in images]
    with contextlib.ExitStack() as stack:
        with device_held(faults):
            (faults / "held").unlink(missing_ok=True)
            sockets = begin(several, stack, images)
            wait_until((faults / "held").exists)
            victim = several.children()[0]
            lost = clients_of(victim)
            victim.kill()
            wait_until(lambda: victim not in several.children() and len(several.children()) == 3)
        for connection, answer in zip(sockets, expected, strict=True):
            if connection.getsockname()[1] in lost:
                with pytest.raises(ConnectionError):
                    read_reply(connection)
            else:
                assert read_reply(connection).json() == answer

    def all_three_answer():
        with contextlib.ExitStack() as stack:  # nine at once fit only if the dead one's places were given back
            with device_held(faults):
                sockets = begin(several, stack, images)
            assert [read_reply(connection).json() for connection in sockets] == expected
            return all(map(clients_of, several.children()))

    wait_until(all_three_answer)


def test_no_process_outlives_the_owner(tiny_options):
    with serving(*tiny_options, "--workers", 2) as service:
        children = service.children()
        assert len(children) == 2
        service.process.kill()
        wait_until(lambda: all(map(has_ended, children)))
