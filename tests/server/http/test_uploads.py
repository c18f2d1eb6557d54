import contextlib
import io
import json
import random
import select
import urllib.error
import urllib.request

import psutil
import pytest
from PIL import Image
from service import FAULTY, assert_error, jpeg, linux_only, read_reply, serving, wait_until

MIB = 1 << 20


def padded(image, size):
    """The same picture, with comments in front that bring it to `size` bytes."""
    count, rest = divmod(size - len(image) - 4, 0x8000)
    comments = [b"\xff\xfe" + (n + 2).to_bytes(2) + bytes(n) for n in [0x8000 - 4] * count + [rest]]
    return image[:2] + b"".join(comments) + image[2:]


@pytest.fixture(scope="module")
def strict(tiny_options, tmp_path_factory):
    options = *tiny_options, "--max-requests", 4, "--upload-timeout", 2
    variables = {"FAULTS": str(tmp_path_factory.mktemp("faults")), "MEMORY_LIMIT": str(1 << 30)}
    with serving(*options, command=FAULTY, LOKY_MAX_CPU_COUNT="2", **variables) as service:
        yield service
        assert "Traceback" not in service.log.read_text()


def test_an_upload_at_the_limit_is_answered_in_any_framing(service):
    image, expected = padded(jpeg(), 32 * MIB), service.classify(jpeg()).json()
    assert len(image) == 32 * MIB
    assert service.classify(image).json() == expected
    assert service.classify(iter([image])).json() == expected
    assert service.client.post("/classify", files={"file": image}).json() == expected


def test_requests_stay_apart_however_their_bytes_are_cut(service):
    cuts = random.Random(0)
    images = [padded(jpeg(n), cuts.choice([5000, 70_000, 300_000, 2 * MIB])) for n in range(12)]
    head = b"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n%s\r\n"
    requests = [head % (len(image), b"") + image for image in images[:-1]]
    stream = memoryview(b"".join(requests) + head % (len(images[-1]), b"Connection: close\r\n") + images[-1])
    with service.connect() as connection:
        while stream:
            stream = stream[connection.send(stream[: cuts.choice([1, 30, 4000, 100_000, MIB])]) :]
        replies = connection.makefile("rb").read().split(b"HTTP/1.1 200 OK")[1:]
    answers = [json.loads(reply.partition(b"\r\n\r\n")[2]) for reply in replies]
    assert answers == [service.classify(jpeg(n)).json() for n in range(12)]


def test_too_large_is_refused_from_the_header(service):
    with service.begin_upload(32 * MIB + 1, headers="Expect: 100-continue\r\n") as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    with service.begin_upload(129 * MIB, b"", "Content-Type: multipart/form-data; boundary=b\r\n") as connection:
        assert read_reply(connection).json()["code"] == "upload_too_large"


def test_a_client_that_waits_for_leave_gets_it(service):
    with service.begin_upload(len(jpeg()), headers="Expect: 100-continue\r\n") as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(jpeg())
        assert read_reply(connection).status_code == 200


@pytest.mark.parametrize(
    ("path", "header", "status"),
    [("/nothing", "", 404), ("/classify?top_k=0", "", 422), ("/classify", "Content-Encoding: br\r\n", 415)],
)
def test_a_client_that_is_refused_leave_is_told_not_to_use_the_connection_again(service, path, header, status):
    with service.begin_upload(len(jpeg()), headers=f"Expect: 100-continue\r\n{header}", path=path) as connection:
        reply = read_reply(connection)
        assert (reply.status_code, reply.headers["connection"], connection.recv(1)) == (status, "close", b"")


def test_what_cannot_fit_in_the_memory_limit_is_refused_for_good(strict):
    Image.new("1", (9000, 9000)).save(file := io.BytesIO(), "PNG")
    assert_error(strict.classify(file.getvalue()), 413, "image_too_large", "the service has memory for")
    with strict.begin_upload(128 * MIB, path="/classify/batch") as connection:
        assert_error(read_reply(connection), 413, "upload_too_large", "that the service has")


@pytest.mark.parametrize(("path", "status"), [("/classify", 413), ("/nothing", 404)])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_all_before_it_reads_gets_its_refusal(service, path, status, chunked):
    body = [bytes(MIB)] * 48 if chunked else bytes(48 * MIB)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # urllib sends `Connection: close`
    with pytest.raises(urllib.error.HTTPError) as refusal:
        opener.open(f"http://127.0.0.1:{service.port}{path}", body)
    assert refusal.value.code == status
    assert set(json.load(refusal.value)) == {"error", "code"}


def test_in_a_batch_an_oversized_file_fails_alone(service):
    results = service.batch([padded(jpeg(), 33 * MIB), jpeg()]).json()["results"]
    assert [result.get("code") for result in results] == ["image_too_large", None]


def test_an_offer_of_http_2_does_not_lose_the_body(service):
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    for image in (jpeg(), padded(jpeg(), MIB)):
        with service.begin_upload(len(image), image, offer) as connection:
            assert read_reply(connection).json() == service.classify(jpeg()).json()


@pytest.mark.parametrize(
    "sent", [b"hello\r\n\r\n", b"GET /models HTTP/1.1\r\nHost: localhost\r\nCookie: " + b"x" * 66_000]
)
def test_what_is_not_a_request_gets_an_error_too(service, sent):
    with service.connect() as connection:
        connection.sendall(sent)
        assert read_reply(connection).json()["code"] == "bad_request"


def test_stalled_uploads_hold_no_place_and_are_ended(strict):
    with contextlib.ExitStack() as stack:
        stalled = [stack.enter_context(strict.begin_upload(30 * MIB, b"\xff\xd8")) for _ in range(20)]
        stalled.append(stack.enter_context(strict.begin_upload(None, b"2\r\n\xff\xd8\r\n")))
        assert strict.classify(jpeg()).status_code == 200
        assert {read_reply(connection).json()["code"] for connection in stalled} == {"upload_timeout"}
        assert {connection.recv(1) for connection in stalled} == {b""}


@linux_only
def test_a_stalled_upload_takes_no_memory_for_what_has_not_come(service):
    process = psutil.Process(service.process.pid)
    before = process.memory_info().vms
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(service.begin_upload(30 * MIB, b"\xff\xd8"))
        wait_until(lambda: service.metric("upload_bytes") == 200)
        assert process.memory_info().vms - before < 300 * MIB
    wait_until(lambda: service.metric("upload_bytes") == 0)


def test_a_trickle_is_ended_too(strict):
    with strict.begin_upload(MIB) as connection:
        for _ in range(300):
            connection.sendall(b"x")
            if select.select([connection], [], [], 0.1)[0]:
                break
        else:
            pytest.fail("the upload was never ended")
        assert read_reply(connection).status_code == 408


@pytest.mark.parametrize(("path", "status"), [("/classify", 413), ("/nothing", 404)])
def test_an_endless_upload_is_answered_and_then_cut_off(service, path, status):
    chunk = b"%x\r\n%s\r\n" % (MIB, bytes(MIB))
    with service.begin_upload(None, chunk * 40, path=path) as connection:
        assert read_reply(connection).status_code == status
        assert service.metric("upload_bytes") == 0
        with pytest.raises(ConnectionError):
            for _ in range(600):
                connection.sendall(chunk)


def test_bytes_in_flight_are_bounded_and_given_back(service):
    image = padded(jpeg(), 32 * MIB)
    with contextlib.ExitStack() as stack:
        latecomer = stack.enter_context(service.begin_upload(MIB, headers="Expect: 100-continue\r\n"))
        assert latecomer.recv(100).startswith(b"HTTP/1.1 100")

        def fill(count, size, until):
            for _ in range(count):
                stack.enter_context(service.begin_upload(size + 1, memoryview(image)[:size]))
            wait_until(lambda: service.metric("upload_bytes") == until, 8)

        fill(6, 32 * MIB - 1, 192 * MIB - 6)
        assert [service.classify(image).status_code, service.detect(jpeg()).status_code] == [503, 503]
        assert service.classify(padded(jpeg(), 8 * MIB)).status_code == 200  # the rest is kept for such as these
        fill(8, 8 * MIB - 1, 256 * MIB - 14)
        refusal = service.classify(jpeg())
        assert (refusal.json()["code"], refusal.headers["retry-after"]) == ("overloaded", "1")
        # One that is turned away halfway can send the rest, and then use its connection again.
        latecomer.sendall(bytes(1000))
        assert read_reply(latecomer).status_code == 503
        latecomer.sendall(bytes(MIB - 1000) + b"GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert read_reply(latecomer).status_code == 200
    wait_until(lambda: service.metric("upload_bytes") == 0, 8)
    assert service.classify(image).status_code == 200


def test_a_client_that_never_reads_is_not_read_from_either(service):
    requests = b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n" * 30_000
    with service.connect() as connection, pytest.raises(TimeoutError):
        connection.settimeout(1)
        for _ in range(64):  # the kernel's buffers take a few of these megabytes
            connection.sendall(requests)
    assert service.answers("/readyz")


def test_past_the_limit_of_requests_each_client_is_told_to_retry(strict):
    image = jpeg(size=(2000, 2000), progressive=True)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(strict.begin_upload(len(image), image[:-1])) for _ in range(40)]
        for client in clients:
            client.sendall(image[-1:])
        replies = [read_reply(client) for client in clients]
    assert {(reply.status_code, reply.headers.get("retry-after")) for reply in replies} == {(200, None), (503, "1")}
    assert len(strict.batch([jpeg()] * 6).json()["results"]) == 6
