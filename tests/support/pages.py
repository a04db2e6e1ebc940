"""Opening a stored page in the browser."""


def opened(browser, path, width=1000):
    page = browser.new_page(viewport={"width": width, "height": 800})
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(path.as_uri())
    assert requested == [path.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page
