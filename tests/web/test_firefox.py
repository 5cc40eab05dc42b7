"""The app in Firefox, which Mozilla's Marionette drives: Playwright needs a patched build."""

import os
import subprocess

import numpy as np
import pytest
from conftest import MASK, anat, program, voxels
from marionette_driver import By, Wait, errors
from marionette_driver.marionette import Marionette
from scanner_files import small_head
from web_app import own_app, served, small_cohort

from resectionprep.bids.ratings import read_reviews
from resectionprep.web.study import key_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    """On a port of its own choice, and unable to look up any host."""
    profile = tmp_path_factory.mktemp("firefox")
    (profile / "user.js").write_text('user_pref("marionette.port", 0); user_pref("network.dns.disabled", true);')
    words = [program("firefox-esr"), "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(words, env=os.environ | {"HOME": str(profile)}) as process:
        try:
            port = Wait(None, 120, interval=0.1, ignored_exceptions=(OSError, ValueError)).until(
                lambda _: int((profile / "MarionetteActivePort").read_text())
            )
            browser = Marionette("127.0.0.1", port)
            browser.start_session({"strictFileInteractability": False})
            browser.set_window_rect(width=1280, height=800)
            yield browser
            browser.delete_session()
        finally:
            process.kill()


def find(firefox, selector):
    return Wait(firefox, 120, ignored_exceptions=errors.NoSuchElementException).until(
        lambda _: firefox.find_element(By.CSS_SELECTOR, selector)
    )


def test_a_case_is_painted_clicked_and_rated(firefox, tmp_path):
    with served(small_cohort(tmp_path)) as app:
        firefox.navigate(app.link)
        find(firefox, "#begin:not([hidden])").click()
        find(firefox, f"#stage[data-shown='{key_of('b', 'postop')}']")
        find(firefox, "body").send_keys("3")
        find(firefox, f"#stage[data-shown='{key_of('a', 'postop')}']")
        lit = """const canvas = document.querySelector("canvas"), { width, height } = canvas;
                 const pixels = canvas.getContext("2d").getImageData(0, 0, width, height).data;
                 return pixels.filter((value, n) => n % 4 === 1 && value > 50).length / width / height;"""
        assert firefox.execute_script(lit, sandbox=None) > 0.1

        find(firefox, "[value=paint]").click()
        mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        canvas = find(firefox, "canvas")
        mouse.pointer_move(-60, 0, origin=canvas).pointer_down().pointer_move(
            -60, 40, origin=canvas
        ).pointer_up().perform()
        find(firefox, "#save:enabled").click()
        find(firefox, "#rating:enabled [value=good]").click()
        Wait(firefox, 60).until(lambda _: read_reviews(app.study.out_dir, "a", "postop"))
        first, corrected = (voxels(anat(tmp_path / root, "a", "postop", MASK)) for root in ("out", "out/review"))
        assert np.count_nonzero(corrected > first) > 20
        assert [read_reviews(app.study.out_dir, label, "postop")[0].rating for label in "ab"] == ["good", "unusable"]

        find(firefox, "[value=outside]").click()
        mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(-60, 20, origin=canvas).click().perform()
        find(firefox, "#save:enabled")
        find(firefox, "#undo").click()
        find(firefox, "#save:disabled")


def test_a_scan_is_uploaded(firefox, tmp_path):
    with own_app(tmp_path / "cases") as made, served(made) as app:
        firefox.navigate(app.link)
        find(firefox, "#postop .file").send_keys(str(small_head().save(tmp_path / "after.nii")))
        find(firefox, "#start").click()
        assert find(firefox, "#status h2").text == "Working on this case"
        assert app.jobs.queue == ["Case1"]
