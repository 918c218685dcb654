"""The page on files, behind the token in its address."""

import csv
import io
import json
import re
import socket
import ssl
from html import unescape

import pytest
import trustme
from playwright.sync_api import expect

from gangline.serve.site import DATA, PAGES
from tests.support.builders import MODEL, flatten, gang, node, pod, queue, reservation, stamp
from tests.support.cli import gangline
from tests.support.live import eventually
from tests.support.page import DESK, PHONE, Served, browser_tab
from tests.support.recording import HOUR, ended, evicted, recorded_in

MARKUP = '<img src=x id="injected">\'"><script>alert(1)</script>'
LONG = "a-name-that-goes-on-" * 3 + "end"
VIEWS = [
    *("", "jobs", "nodes", "nodes?show=list", "nodes?colour=user", "node?name=h0", "history", "usage?by=user"),
    *("calendar", "job?name=ml/next", f"job?name=default/{LONG}", "job?name=default/past", "job?name=default/stuck"),
]
CLUSTER = flatten(
    [node(f"h{index}", gpu=8, rack=f"r{index // 2}", **{MODEL: "H100"}) for index in range(3)],
    node("l0", gpu=4, taints=[f"{MARKUP}:NoSchedule".replace("=", "")], rack=MARKUP, **{MODEL: "L4"}),
    [queue("lab", 28), queue("a", 12, parent="lab"), queue("b", 16, parent="lab")],
    pod(LONG, gpu=8, on="h0", queue="a", age=HOUR, notes={"user": MARKUP, "max-runtime": "3h"}),
    gang("train", 2, gpu=8, on=["h1", "h2"], queue="b", age=HOUR, ns="ml", notes={"max-runtime": "4h"}),
    pod("next", gpu=8, queue="b", ns="ml", notes={"max-runtime": "1h"}),
    pod("stuck", gpu=1, queue="a", nodeSelector={"rack": MARKUP}),
    reservation("firmware", 24 * HOUR, 30 * HOUR, nodeSelector={"rack": "r0"}),
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "cluster.json").write_text(json.dumps({"kind": "List", "items": CLUSTER}))
    with recorded_in(str(folder / "history.db")) as history:
        past = pod("past", gpu=2, on="h", age=3 * HOUR, queue="a", notes={"user": MARKUP})
        others = [pod(f"short-{index}", gpu=1, on="h", age=3 * HOUR) for index in range(60)]
        words = f"gangline: preempted for gang default/{MARKUP} of queue a, which has a higher priority"
        history.at(-3 * HOUR).start().put(past, others).tick().at(-HOUR).put(evicted(past, -HOUR, words)).remove(past)
        history.put([ended(each, -2 * HOUR) for each in others]).at(0).tick()
    return "-f", folder / "cluster.json", f"--now={stamp(0)}"


@pytest.fixture(scope="module")
def served(files):
    served = Served(files[1].with_name("log"), *files, "--database", files[1].with_name("history.db"))
    eventually(lambda: any(job["expectedStart"] for job in served.get("jobs.json").json["jobs"]))
    yield served
    served.stop()


@pytest.fixture(scope="module")
def page(served):
    with browser_tab() as page:
        page.goto(served.address)
        yield page


@pytest.mark.parametrize("command", ["jobs", "nodes", "queues"])
def test_its_json_is_the_commands(served, files, command):
    def essence(document):
        rows = document[command]
        return [{key: value for key, value in row.items() if key != "message"} for row in rows]

    assert essence(served.get(f"{command}.json").json) == essence(
        json.loads(gangline(command, *files, "-ojson").stdout)
    )


def test_nothing_is_shown_without_the_token(served):
    for view in (*PAGES, *DATA):
        for answer in (served.get(view, ""), served.get(view, "wrong"), served.get(f"{view}?token=wrong", "")):
            assert (answer.status, "train" in answer.text) == (401, False)
    assert served.get("jobs", "", X_Forwarded_User="admin").status == 401
    assert served.token not in served.log


def test_the_token_leaves_the_address_and_no_script_can_read_its_cookie(served, page):
    page.goto(f"{served.base}jobs?queue=b&token={served.token}")
    assert (page.url, page.evaluate("document.cookie")) == (f"{served.base}jobs?queue=b", "")
    expect(page.locator("td.first")).to_have_text(["ml/next", "ml/train"])


def test_a_form_of_another_site_is_refused(served):
    assert served.get("sign-in", "", f"token={served.token}".encode(), Sec_Fetch_Site="cross-site").status == 400


@pytest.mark.parametrize("size", [DESK, PHONE], ids=["desk", "phone"])
def test_each_view_fits_the_screen_and_markup_stays_text(served, page, size):
    page.set_viewport_size(size)
    with_markup = []
    for view in VIEWS:
        assert page.goto(served.base + view).status == 200, view
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], view
        assert page.locator("#injected, main script").count() == 0, view
        with_markup += [view] * ("<script>alert(1)" in page.locator("main").text_content())
    assert set(VIEWS) - set(with_markup) <= {"", "nodes?show=list", "calendar", "job?name=ml/next"}
    page.set_viewport_size(DESK)


def test_a_waiting_job_has_its_place_its_start_and_its_reason(served, page):
    page.goto(f"{served.base}job?name=ml/next")
    expect(page.locator(".tile .big")).to_have_text(["in 2h", "1 of 1", "1m ago", "8 H100"])
    expect(page.locator("#why")).to_contain_text("Insufficient nvidia.com/gpu")


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    over = pod("over", gpu=1, age=HOUR)
    over["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "reason": "OutOfTime"}]
    items = flatten(
        node("n0", gpu=8),
        pod("running", gpu=8, on="n0", notes={"max-runtime": "9h"}),
        [over, pod("first", gpu=2, age=120), pod("second", gpu=4)],
        [reservation(f"day-{day}", day * 24 * HOUR, day * 24 * HOUR + HOUR) for day in range(1, 7)],
    )
    file = tmp_path_factory.mktemp("dated") / "cluster.json"
    file.write_text(json.dumps({"kind": "List", "items": items}))
    served = Served(file.with_name("log"), "-f", file, f"--now={stamp(0)}")
    eventually(lambda: any(job["reason"] for job in served.get("jobs.json").json["jobs"]))
    yield served, file
    served.stop()


def text_of(html):
    return " ".join(unescape(re.sub("<[^>]*>", " ", html)).split())


def test_a_job_that_is_out_of_time_has_no_place_and_is_not_counted_in_the_line(dated):
    served, _ = dated
    assert re.findall('data-label="Place" class="n">(.*?)<', served.get("jobs").text) == ["1", "2", "\N{EN DASH}"]
    over, second = (text_of(served.get(f"job?name=default/{name}").text) for name in ("over", "second"))
    assert "Place in default none It ran out of time" in over
    assert "Place in default 2 of 2 Those ahead ask for 2 GPUs" in second


def test_a_jobs_page_tells_of_the_reservations_that_explain_does(dated):
    served, file = dated
    explained = " ".join(gangline("explain", "first", "-f", file, f"--now={stamp(0)}").stdout.split())
    sentences = re.findall(r"(?:Reservation day-|\d later Reservations).*?\.(?= |$)", explained)
    shown = text_of(served.get("job?name=default/first").text)
    assert [each in shown for each in sentences] == [True] * 5


def test_the_calendar_draws_a_reservation_on_its_days(served, page):
    page.goto(f"{served.base}calendar?days=7")
    days, bar = (page.locator(part).bounding_box() for part in (".calendar .bar", ".calendar i.closed"))
    assert [round(28 * length / days["width"]) for length in (bar["x"] - days["x"], bar["width"])] == [6, 1]
    page.get_by_role("link", name="Later").click()
    expect(page.locator(".calendar")).to_contain_text("No Reservation falls in these days")


def test_it_works_by_keyboard_and_a_filter_is_a_link(served, page):
    page.goto(f"{served.base}jobs")
    page.keyboard.press("/")
    page.keyboard.type("trai\n")
    expect(page).to_have_url(f"{served.base}jobs?name=trai")
    expect(page.locator("td.first")).to_have_text(["ml/train"])
    page.goto(f"{served.base}nodes")
    page.get_by_role("link", name="r0", exact=True).focus()
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("h1")


def test_history_comes_in_pages_and_whole_as_csv(served, page):
    page.goto(f"{served.base}history")
    names = page.locator("td.first").all_text_contents()
    page.get_by_role("link", name="Older").click()
    expect(page.locator("td.first")).to_have_count(11)
    rows = csv.DictReader(io.StringIO(served.get("history.csv").text.removeprefix("\ufeff")))
    assert names + page.locator("td.first").all_text_contents() == [row["gang"] for row in rows]
    assert served.get("usage.json?by=queue").json["usage"] == [
        {"queue": "default", "gpuHours": 60},
        {"queue": "a", "gpuHours": 4},
    ]


def test_no_value_of_a_parameter_is_an_error_of_the_servers(served):
    names = "name", "since", "until", "after", "page", "days", "by", "group", "outcome", "queue", "user", "rack"
    values = "%00", "%ff%3Cb%3E", "9" * 5000, "-1", "nan_1", "1_-" + "9" * 30, "9999-12-31", "0001-01-01", "99999999d"
    for view in (*PAGES, *DATA):
        for value in values:
            for some in (["since"], ["until"], ["after", "page", "name"], ["queue", "model", "user"], names):
                path = f"{view}?{'&'.join(f'{name}={value[: 7000 // len(some) - 12]}' for name in some)}"
                assert served.get(path).status in (200, 400, 404), path[:200]


def test_it_serves_https_and_says_that_files_have_no_history(files, tmp_path):
    authority, client = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "both.pem")
    authority.configure_trust(client)
    served = Served(tmp_path / "log", *files, "--tls-cert", pem, "--tls-key", pem, tls=client)
    try:
        answer = served.get("history.json")
    finally:
        served.stop()
    assert (served.base[:6], answer.status, "have no history" in answer.text) == ("https:", 404, True)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--listen=:0"], "loopback only"),
        (["--listen=127.0.0.1:{taken}"], "cannot listen"),
        (["--trusted-proxy=127.0.0.1"], "needs --auth kubernetes"),
        (["--auth=kubernetes", "--trusted-proxy=0.0.0.0/0"], "anyone pass as any user"),
        (["--auth=kubernetes", "-f", "examples/cluster.yaml"], "need a live cluster"),
        (["--retention=12m"], "m is minutes"),
        (["--tls-cert=none.pem"], "give both"),
    ],
)
def test_a_wrong_flag_is_named(flags, named):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = gangline("serve", *(flag.format(taken=taken.getsockname()[1]) for flag in flags))
    assert (done.returncode, named in done.stderr) == (2, True), done.stderr
