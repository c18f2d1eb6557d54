from pathlib import Path
from types import SimpleNamespace

import pytest
from service import assert_error, dcformer, jpeg, read_reply, serving, wait_until

from dcformer.server.core.keys import Keys, read_keys
from dcformer.server.errors import CannotServe, Forbidden
from dcformer.server.http.guard import Guard, check_exposure
from dcformer.server.settings import Settings

SITE = "https://app.example.com"
IDS = ["trace-7", '" level="error', "x" * 200]


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def keyed(tiny_options, tmp_path_factory):
    file = tmp_path_factory.mktemp("keys") / "keys.txt"
    file.write_text("filed-key\n")
    options = "--access-log", "--api-keys-file", file, "--allow-origin", SITE
    with serving(*tiny_options, *options, DCFORMER_API_KEYS="first-key, second-key\r\n") as service:
        service.keys = file
        yield service


@pytest.mark.parametrize("sent", ["Bearer first-key", "bearer  second-key"])
def test_each_key_works_from_anywhere(keyed, sent):
    headers = {"authorization": sent, "origin": "https://example.com", "host": "images.example.com"}
    assert keyed.classify(jpeg(), headers=headers).status_code == 200


@pytest.mark.parametrize("sent", [b"", b"Bearer", b"Bearer first", b"first-key", b"Basic first-key", b"Bearer \xff"])
def test_a_wrong_key_is_refused_before_anything_else(keyed, sent):
    for method, path in [
        ("POST", "/classify?top_k=0&model=x"),
        ("PUT", "/classify"),
        ("POST", "/classify/batch"),
        ("POST", "/detect"),
        ("POST", "/detect/batch"),
        ("GET", "/metrics"),
        ("GET", "/models"),
        ("GET", "/x"),
    ]:
        reply = keyed.client.request(method, path, headers={b"authorization": sent})
        assert (reply.status_code, reply.json()["code"]) == (401, "unauthorized")
        assert reply.headers["www-authenticate"] == "Bearer"


def test_a_key_is_asked_for_before_the_size_is_looked_at(keyed):
    with keyed.begin_upload(1 << 40) as connection:
        assert read_reply(connection).status_code == 401


def test_health_checks_and_docs_need_no_key(keyed):
    assert all(keyed.answers(path) for path in ("/healthz", "/readyz", "/docs", "/openapi.json"))


def test_keys_in_a_file_are_replaced_without_a_restart(keyed):
    def works(key):
        return keyed.classify(jpeg(), headers=bearer(key)).status_code == 200

    assert works("filed-key") and not works("next-key")
    keyed.keys.write_text("next-key\nother-key\n")
    assert works("next-key") and works("other-key") and works("first-key") and not works("filed-key")
    keyed.keys.write_text("next-key\n")
    wait_until(lambda: not works("other-key"))

    keyed.keys.write_text("a mistyped-key\n")
    wait_until(lambda: not works("next-key"))
    assert works("first-key") and not works("mistyped-key")
    (warning,) = {record["message"] for record in keyed.records() if record["level"] == "warning"}
    assert "line 1" in warning and "mistyped" not in warning
    keyed.keys.write_text("next-key\n")
    assert works("next-key")

    keyed.keys.write_text("")
    wait_until(lambda: not works("next-key"))
    assert keyed.classify(jpeg()).status_code == 401


@pytest.mark.parametrize(
    "spoil",
    [
        Path.unlink,
        lambda file: file.write_text("two words"),
        lambda file: file.write_text("filed", "utf-16"),
        lambda file: (file.unlink(), file.mkdir()),
    ],
)
def test_a_broken_file_keeps_its_keys_for_two_seconds(tmp_path, monkeypatch, spoil):
    clock = SimpleNamespace(monotonic=lambda: 100)
    monkeypatch.setattr("dcformer.server.core.keys.time", clock)
    (tmp_path / "keys").write_text("filed")
    keys = Keys(Settings(api_keys=("fixed",), api_keys_file=tmp_path / "keys"))
    spoil(tmp_path / "keys")
    clock.monotonic = lambda: 101.9
    assert not keys.accepts(b"other") and keys.accepts(b"filed")
    clock.monotonic = lambda: 102
    assert not keys.accepts(b"filed") and keys.accepts(b"fixed")


@pytest.mark.parametrize(
    "saved",
    [b"a\nb#c", b"\xef\xbb\xbfa\r\nb#c\r\n\r\n", b"a\rb#c\r", b" a ,\tb#c,\n", b"# ours\na  # Zo\xc3\xab's\nb#c"],
)
def test_a_file_of_keys_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "keys").write_bytes(saved)
    assert read_keys(tmp_path / "keys") == ["a", "b#c"]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [("secret".encode("utf-16"), "UTF-8"), (b'\n"secret"', "line 2"), (b"# secret\n", "no keys"), (None, "No such")],
)
def test_a_file_that_gives_no_keys_stops_the_start(tmp_path, saved, cause):
    if saved:
        (tmp_path / "keys").write_bytes(saved)
    with pytest.raises(CannotServe, match=cause) as refusal:
        check_exposure(Settings(api_keys_file=tmp_path / "keys"), "127.0.0.1")
    assert "secret" not in str(refusal.value).replace(str(tmp_path), "")


def test_each_request_is_logged_under_its_id(keyed):
    revision = keyed.classify(jpeg(), headers=bearer("first-key")).json()["revision"]
    replies = [keyed.classify(b"<html>", headers=bearer("first-key") | {"x-request-id": given}) for given in IDS]
    ids = [reply.headers["x-request-id"] for reply in replies]
    assert ids[0] == IDS[0] and len(set(ids)) == 3 and not set(ids[1:]) & set(IDS)
    for record, expected in zip(keyed.records()[-3:], ids, strict=True):
        assert record.pop("ms") > 0 and record.pop("time").endswith("+00:00")
        assert record.pop("revision") == revision
        assert record == {
            "level": "info",
            "message": "request",
            "request_id": expected,
            "client": "127.0.0.1",
            "method": "POST",
            "route": "/classify",
            "model": "tiny",
            "status": 415,
            "code": "unsupported_image",
        }


def test_the_log_and_the_metrics_hold_no_key_and_no_upload(keyed):
    key = bearer("first-key")
    keyed.client.post("/classify", files={"file": ("secret", b"secret")}, headers=key)
    keyed.client.post("/classify?key=first-key&model=first-key", headers=key)
    keyed.client.get("/first-key", headers=key)
    keyed.client.get("/models", headers=bearer("a-wrong-key"))
    assert [record["status"] for record in keyed.records()[-4:]] == [415, 422, 404, 401]
    for text in (keyed.log.read_text(), keyed.client.get("/metrics", headers=key).raise_for_status().text):
        assert "-key" not in text.replace(str(keyed.keys), "") and "secret" not in text


def preflight(service, origin):
    asked = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    return service.client.options("/classify", headers={"origin": origin} | asked)


def test_cors_is_only_for_the_sites_that_were_named(keyed, service):
    allowed = preflight(keyed, SITE)
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, SITE)
    assert allowed.headers["access-control-allow-headers"] == "authorization"
    for headers, status in (bearer("first-key"), 200), ({}, 401):  # a page has to be able to read an error too
        reply = keyed.classify(jpeg(), headers=headers | {"origin": SITE})
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (status, SITE)
        assert "Retry-After" in reply.headers["access-control-expose-headers"]
    for reply in (
        preflight(keyed, f"{SITE}.example.org"),
        keyed.classify(jpeg(), headers=bearer("first-key") | {"origin": "null"}),
        preflight(service, SITE),
    ):
        assert not [name for name in reply.headers if name.startswith("access-control")]


def test_without_keys_only_a_named_site_can_be_invited():
    guard = Guard(Settings(allow_origins=("http://localhost:3000/",)))
    guard.check({b"origin": b"http://localhost:3000"})
    with pytest.raises(Forbidden):
        guard.check({b"origin": b"http://localhost:3001"})
    check_exposure(Settings(api_keys=("key",), allow_origins=("*",)), "::1")
    for origin in ("*", "null", "example.com", "https://*.example.com", "https://example.com/page"):
        with pytest.raises(CannotServe, match="--allow-origin"):
            check_exposure(Settings(allow_origins=(origin,)), "::1")


def test_without_keys_another_site_cannot_even_get(service):
    assert_error(service.client.get("/models", headers={"sec-fetch-site": "cross-site"}), 403, "forbidden")
    assert service.client.get("/models", headers={"sec-fetch-site": "same-origin"}).status_code == 200


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:8000", "http://localhost:8000", 200),
        ("[::1]:8000", None, 200),
        ("LOCALHOST.", None, 200),
        ("localhost:8000", "https://example.com", 403),
        ("localhost:8000", "http://localhost:3000", 403),
        ("localhost:8000", "null", 403),
        ("example.com:8000", "http://example.com:8000", 403),
        ("localhost.example.com", None, 403),
    ],
)
def test_without_keys_other_sites_are_kept_out(service, host, origin, status):
    headers = {"host": host} | ({"origin": origin} if origin else {})
    assert service.classify(jpeg(), headers=headers).status_code == status
    assert service.client.get("/models", headers=headers).status_code == status
    assert service.client.get("/healthz", headers=headers).status_code == 200


def test_an_opened_service_takes_any_name_except_from_a_browser():
    program = {b"host": b"images.example.com"}
    browser = program | {b"origin": b"http://images.example.com"}
    Guard(Settings(no_auth=True)).check(program)
    Guard(Settings(allow_hosts=("Images.example.com",))).check(browser)
    with pytest.raises(Forbidden, match="--allow-host"):
        Guard(Settings(no_auth=True)).check(browser)


def test_only_loopback_goes_without_keys():
    for settings, bound in [
        (Settings(), "::1"),
        (Settings(api_keys=("key",)), "0.0.0.0"),
        (Settings(no_auth=True), "::"),
        (Settings(publish="127.0.0.1"), "0.0.0.0"),
    ]:
        check_exposure(settings, bound)
    for settings in (Settings(), Settings(publish="0.0.0.0"), Settings(publish="192.0.2.1"), Settings(publish="x")):
        with pytest.raises(CannotServe):
            check_exposure(settings, "0.0.0.0")


@pytest.mark.parametrize("keys", ["", " , "])
def test_the_command_refuses_to_open_up_without_keys(keys):
    ended = dcformer("serve", "--host", "0.0.0.0", DCFORMER_API_KEYS=keys)
    assert ended.returncode == 1
    assert ended.stderr.count("\n") == 1 and "DCFORMER_API_KEYS" in ended.stderr
