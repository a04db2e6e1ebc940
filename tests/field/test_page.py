"""The diagnosis page, in Chromium at a phone's size."""

import asyncio
import http.client
import mimetypes
import shutil
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect
from processes import until

from farmfed.api import load_model
from farmfed.common.model import file
from farmfed.common.model.store import save_model
from farmfed.field.page import application

PHONE = {"width": 360, "height": 700}


def serving(account, model, address, *options):
    server = account.start("farmfed", "serve", model, "--listen", address, *options)
    return server, until(lambda: server.output, lambda: server.log).split()[0]


def status(link, path, method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", urlsplit(link).port, timeout=30)
    connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    return connection.getresponse().status


@pytest.fixture
def phone(browser):
    return browser.new_page(viewport=PHONE, is_mobile=True, has_touch=True)


def test_a_diagnosis_on_a_phone(machine, simulated, leaves, phone, tmp_path):
    server, link = serving(machine(), simulated, "127.0.0.1:0")
    requested = []
    complaints = []
    phone.on("request", lambda request: requested.append(request.url))
    phone.on("console", lambda message: complaints.append(message.text))
    phone.goto(link)
    expect(phone.locator("#classes")).to_contain_text("mildew")
    rust = [answer["file"] for answer in load_model(simulated).predict(leaves / "train" / "rust") if answer["sure"]]

    phone.get_by_label("Choose photos").set_input_files(rust[:3])
    expect(phone.locator("#answer")).to_have_text("rust")
    expect(phone.locator("#ranking li")).to_have_count(3)
    expect(phone.get_by_alt_text("Where the model looked")).to_have_count(3)
    phone.get_by_label("Show where the model looked").uncheck()
    expect(phone.get_by_alt_text("Your photo")).to_have_count(3)
    phone.get_by_label("same plant").check()
    phone.get_by_label("Take a photo").set_input_files(rust[3])
    expect(phone.locator("#detail")).to_contain_text("from 4 photos")
    phone.get_by_label("same plant").check()
    Image.new("RGB", (400, 300), "blue").save(tmp_path / "sky.png")
    phone.get_by_label("Take a photo").set_input_files(tmp_path / "sky.png")
    expect(phone.locator("#answer")).to_have_text("Not sure")
    expect(phone.locator("#detail")).to_contain_text("Some of the photos are unlike")

    (broken := tmp_path / "<img src=x>.jpg").write_text("no photo")
    phone.get_by_label("Choose photos").set_input_files([tmp_path / "sky.png", broken])
    expect(phone.locator("#answer")).to_have_text("Not sure")
    expect(phone.locator("#ranking li")).to_have_count(0)
    expect(phone.locator(".error")).to_contain_text("<img src=x>.jpg was left out")
    assert phone.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert not complaints
    assert all(url.startswith((link, "data:")) for url in requested)

    assert status(link, "/", Host="elsewhere.example") == 403
    assert status(link, "/diagnose", "POST", Origin="http://elsewhere.example") == 403
    assert status(link, "/diagnose", "POST", Content_Length=10**9) == 413
    server.end()
    phone.get_by_label("Take a photo").set_input_files(rust[0])
    expect(phone.get_by_role("status")).to_contain_text("does not answer")
    expect(phone.locator("#verdict")).to_be_hidden()


def test_on_the_network_the_page_needs_its_private_link(machine, simulated):
    farm = machine()
    server, link = serving(farm, simulated, "0.0.0.0:0")
    key = urlsplit(link).path
    server.says("Scan this").says("█")
    assert [status(link, path) for path in (key, f"{key}page.js", f"{key}about")] == [200] * 3
    assert {status(link, path) for path in ("/", "/page.js", "/about", key[:-2] + "/", "/%ff/")} == {403}
    assert status(link, "/diagnose", "POST") == 403
    assert urlsplit(serving(farm, simulated, "0.0.0.0:0")[1]).path == key
    assert status(serving(farm, simulated, "0.0.0.0:0", "--new-link")[1], key) == 403


def test_the_page_follows_its_model_file(machine, simulated, leaves, phone, tmp_path):
    folder = shutil.copytree(simulated, tmp_path / "farm-model")
    rust = next(answer["file"] for answer in load_model(folder).predict(leaves / "train" / "rust") if answer["sure"])
    phone.goto(serving(machine(), folder, "127.0.0.1:0")[1])
    expect(phone.locator("#classes")).to_contain_text("rust")
    model = file.load_model(folder)

    (folder / file.MODEL_FILE).write_text("half copied")
    phone.get_by_label("Take a photo").set_input_files(rust)
    expect(phone.get_by_role("status")).to_contain_text("is damaged", timeout=30_000)

    card = model.card.model_copy(update={"classes": tuple(map(str.upper, model.card.classes))})
    save_model(replace(model, card=card), folder)
    phone.get_by_label("Take a photo").set_input_files(rust)
    expect(phone.locator("#answer")).to_have_text("RUST", timeout=30_000)


@pytest.mark.parametrize(
    ("path", "kind"), [("/", "text/html"), ("/page.js", "text/javascript"), ("/page.css", "text/css")]
)
def test_the_system_does_not_choose_the_types_of_the_files(path, kind, monkeypatch):
    mimetypes.init()
    for suffix in (".html", ".js", ".css"):
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")  # As the Windows registry can.
    sent = []

    async def send(message):
        sent.append(message)

    request = {"type": "http", "method": "GET", "path": path, "query_string": b"", "headers": [(b"host", b"localhost")]}
    page = application(lambda: pytest.fail("the files need no model"), key=None, host="localhost")
    asyncio.run(page(request, asyncio.Event().wait, send))
    assert dict(sent[0]["headers"])[b"content-type"].decode().startswith(kind)
