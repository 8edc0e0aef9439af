"""The center's pages in Chromium."""

import re
import signal
import zipfile

import pytest
from playwright.sync_api import expect

from support.center import open_browser_page, wait_for_center_url
from support.command import run_leafwatch

PAGE_NAMES = ("Overview", "Racks", "Plants", "Line", "Alerts", "Review", "Report")
PHONE_WIDTH_PX = 360
PHONE_OPTIONS = {"viewport": {"width": PHONE_WIDTH_PX, "height": 740}, "has_touch": True}
IMAGE_SIZE_PX = 216


def navigate_to_page(page, name):
    link = page.get_by_label("Pages").get_by_role("link", name=name)
    link.click()
    expect(link).to_have_attribute("aria-current", "page")


def assert_no_horizontal_overflow(page):
    for name in PAGE_NAMES:
        navigate_to_page(page, name)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH_PX, name


def drag_pointer(page, start, end):
    """`start` and `end` are in image pixels."""
    bounds = page.locator("#canvas image").bounding_box()
    scale = bounds["width"] / IMAGE_SIZE_PX
    page.mouse.move(bounds["x"] + start[0] * scale, bounds["y"] + start[1] * scale, steps=3)
    page.mouse.down()
    page.mouse.move(bounds["x"] + end[0] * scale, bounds["y"] + end[1] * scale, steps=3)
    page.mouse.up()


def download_file(page, link_name):
    with page.expect_download() as download:
        page.get_by_role("link", name=link_name).click()
    return download.value.path()


def test_demo_workflow_from_alert_through_review_to_export(start_command):
    demo = start_command("demo")
    center_url = wait_for_center_url(demo)
    requested_urls = []
    with open_browser_page() as page:
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(center_url)
        expect(page.locator(".alert")).to_contain_text("suspected magnesium deficiency", timeout=90_000)
        page.get_by_role("link", name="Plants, notes").click()
        page.locator(".tile").first.click()
        expect(page.locator("h1")).to_have_text("rack 1, level 1, slot 3")
        expect(page.locator("main")).to_contain_text("Diameter")
        plant_url = page.url

        page.go_back()
        page.get_by_label("Note").fill("Dosing pump <b>2</b>")
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.locator("h1")).to_have_text("Alert, acknowledged")
        page.get_by_role("button", name="Add note").click()  # the typed text must survive that page update
        expect(page.locator(".notes")).to_contain_text("Dosing pump <b>2</b>")

        page.goto(plant_url)
        page.get_by_role("link", name="Confirm or correct").click()
        expect(page.get_by_role("button", name="magnesium")).to_have_attribute("aria-pressed", "true")
        image_id = page.locator("#editor").get_attribute("data-image-id")
        review_url = f"{center_url}/api/review/{image_id}"
        proposed_boxes = page.request.get(review_url).json()["proposal"]["boxes"]
        page.keyboard.type("nIron\nb")
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_have_text("Give this box a label first.")
        for key in ("1", "Alt+ArrowRight", "Alt+Shift+ArrowDown"):
            page.keyboard.press(key)
        selected_box = page.locator(".box.selected")
        x, y, width, height = (int(selected_box.get_attribute(name)) for name in ("x", "y", "width", "height"))
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_contain_text("1 done")
        saved_review = page.request.get(review_url).json()["proposal"]
        new_box = {"label": "decayed", "box": [x, y, x + width, y + height]}
        assert saved_review == {"label": "iron", "boxes": [*proposed_boxes, new_box]}

        with zipfile.ZipFile(download_file(page, "Export reviewed images")) as archive:
            file_name, plant_id = archive.read("groups.csv").decode().split()[1].split(",")
            assert plant_url.endswith(plant_id)
            assert archive.read(file_name) == page.request.get(f"{center_url}/api/pictures/{image_id}").body()
        navigate_to_page(page, "Report")
        expect(page.locator("main")).to_contain_text("Dosing pump")
        assert "magnesium" in download_file(page, "Plants CSV").read_text()

        assert demo.stop_with_signal(signal.SIGINT) == 0
        expect(page.locator("#notice")).to_contain_text("cannot be reached", timeout=20_000)
    assert [url for url in requested_urls if not url.startswith(center_url)] == []
    assert "rack 1, level 1, slot 3" in demo.stdout
    assert demo.stdout.endswith("is offline (stopped)\n")
    assert "Traceback" not in demo.stderr


def test_phone_login_live_rack_map_and_box_editing(subscriber, make_center_process, station):
    center = make_center_process()
    run_leafwatch("center", "--config", center.settings_path, "user", "ann", input="a long password")
    center.start()
    with open_browser_page(**PHONE_OPTIONS) as page:
        page.goto(center.url)
        page.get_by_label("Name").fill("Ann")
        page.get_by_label("Password").fill("a long password")
        page.get_by_role("button", name="Log in").click()
        assert_no_horizontal_overflow(page)

        navigate_to_page(page, "Racks")
        for topic, payload in (
            station.make_slot_observation(1, "a"),
            station.make_slot_observation(2, "a", "tipburn", image_name="p"),
            station.make_image("p"),
            station.make_alert(),
            station.make_head("late"),
            station.make_status(),
        ):
            subscriber.publish(topic, payload)
        expect(page.locator(".slots a")).to_have_text([re.compile("1✓"), re.compile("2!")])
        assert_no_horizontal_overflow(page)

        navigate_to_page(page, "Review")
        expect(page.locator("#canvas .box")).to_have_count(1)
        drag_pointer(page, (120, 85), (120, 85))  # select the proposed box
        drag_pointer(page, (140, 100), (160, 130))  # resize it
        drag_pointer(page, (130, 100), (120, 90))  # move it
        drag_pointer(page, (10, 10), (40, 50))  # draw a new box
        page.get_by_role("button", name="decayed").tap()
        page.get_by_role("button", name="Save").tap()
        expect(page.get_by_text("Nothing waits for a review")).to_be_visible()
        edited_box, new_box = page.request.get(f"{center.url}/api/review/1").json()["proposal"]["boxes"]
    assert edited_box["label"] == "tipburn"
    assert edited_box["box"] == pytest.approx([90, 60, 150, 120], abs=1)
    assert new_box["label"] == "decayed"
    assert new_box["box"] == pytest.approx([10, 10, 40, 50], abs=1)
