"""The diagnosis page, in Chromium at a phone's size."""

import http.client
from urllib.parse import urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect
from processes import until

from farmfed.api import load_model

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

    Image.new("RGB", (400, 300), "blue").save(tmp_path / "sky.png")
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
