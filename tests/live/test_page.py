"""`gangline serve` on a real API server, under the account that the chart gives it."""

import json
from contextlib import ExitStack, suppress

import pytest
from playwright.sync_api import expect

from gangline.live.errors import ApiError
from gangline.serve.site import DATA, PAGES
from tests.support import cli
from tests.support.builders import MODEL, NOW, gang, namespace, node, pod, queue, reservation
from tests.support.chart import account_token
from tests.support.live import behaving, eventually, path_of
from tests.support.page import Served, browser_tab
from tests.support.proxy import Proxy, refusal

RBAC = "/apis/rbac.authorization.k8s.io/v1"


@pytest.fixture
def reader(cluster):
    """A proxy that records what is asked under that account."""
    proxy = Proxy(cluster.plane, account_token(cluster, cluster.release, suffix="-serve"))
    cluster.call(proxy.start())
    yield proxy
    cluster.call(proxy.stop())
    assert {path.rpartition("/")[2] for path, _ in proxy.writes()} <= {"tokenreviews", "subjectaccessreviews"}


@pytest.fixture
def serve(reader, tmp_path):
    def start(*flags, database=tmp_path / "history.db", **options):
        served = Served(
            tmp_path / "serve", f"--kubeconfig={reader.kubeconfig}", "--database", database, *flags, **options
        )
        cleanup.callback(served.stop)
        cleanup.callback(lambda: "may not list" not in served.log or pytest.fail(served.log))
        return served

    with ExitStack() as cleanup:
        yield start


def tenant(cluster, name):
    """The token of an account that may list pods in a namespace of this name, and nowhere else."""
    home, metadata = f"/namespaces/{name}", {"metadata": {"name": "member"}}
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}
    subjects = [{"kind": "ServiceAccount", "name": "member", "namespace": name}, {"kind": "Group", "name": name}]
    binding = {"roleRef": {"kind": "Role", "name": "member"}, "subjects": subjects}
    with suppress(ApiError):  # an earlier test has made them
        cluster.create(namespace(name))
        cluster.call(cluster.api.post(f"/api/v1{home}/serviceaccounts", metadata))
        cluster.call(cluster.api.post(f"{RBAC}{home}/roles", metadata | {"rules": [rule]}))
        cluster.call(cluster.api.post(f"{RBAC}{home}/rolebindings", metadata | binding))
    answer = cluster.call(cluster.api.post(f"/api/v1{home}/serviceaccounts/member/token", {"spec": {}}))
    return json.loads(answer)["status"]["token"]


def runs_in(database):
    runs = json.loads(cli.gangline("history", "--database", database, "-ojson").stdout)["runs"]
    return sorted((run["gang"], run["gpus"], run["outcome"], run["for"]) for run in runs)


def test_a_job_waits_evicts_runs_and_is_in_the_history_after_a_kill(cluster, run, serve, tmp_path):
    (settings := tmp_path / "settings.yaml").write_text("pauseEvictions: true")
    cluster.create(node("n0", gpu=8, **{MODEL: "H100"}), queue("a", 0), queue("b", 8))
    cluster.create(gang("borrower", 2, gpu=4, queue="a"))
    run("--config", settings)
    served = serve()
    with browser_tab() as page:
        page.goto(served.address)
        page.get_by_role("link", name="Jobs", exact=True).click()
        expect(page.locator("#running td.first")).to_have_text(["default/borrower"])

        cluster.create(owner := pod("owner", gpu=8, queue="b"))  # from here on, the page updates by itself
        page.locator("#waiting").get_by_role("link", name="default/owner").click()
        expect(page.locator("#state")).to_have_text("Waiting")
        expect(page.locator("#why")).to_contain_text("pauseEvictions")  # which only the scheduler was told
        settings.write_text("pauseEvictions: false")
        expect(page.locator("#state")).to_have_text("Running")
        eventually(lambda: runs_in(tmp_path / "history.db"))
        eventually(lambda: "owner" in cluster.running())  # else its kubelet could overwrite the phase that is set below

        served.kill()
        expect(page.locator("#pause")).to_have_text("Offline")
        cluster.patch(f"{path_of(owner)}/status", {"status": {"phase": "Succeeded"}})
        served = serve(port=served.port)
        expect(page.locator("h1")).to_have_text("Sign in")  # the token is new; that reload would abort our next request
        page.goto(served.address.replace("?", "history?"))
        expect(page.locator("td.why")).to_have_count(2)
        expect(page.locator("#gaps")).to_contain_text("Nothing was recorded for")
        page.get_by_role("link", name="default/borrower").click()
        expect(page.locator("#evictions")).to_contain_text("Reclaimed for default/owner")
    assert runs_in(tmp_path / "history.db") == [
        ("default/borrower", 8, "Reclaimed", "default/owner"),
        ("default/owner", 8, "Completed", None),
    ]


def test_kills_under_churn_lose_and_double_nothing_in_postgres(cluster, serve, postgres):
    database, made = postgres.new_database(), []
    cluster.create(node("n0", gpu=64))
    for turn in range(3):
        served = serve(database=database)
        for index in range(8):
            made.append(each := pod(f"p{turn}-{index}", gpu=1, on="n0"))
            each["metadata"] |= behaving(run_for=f"{index % 3 / 2}s")
            cluster.create(each)
            if index == 5:
                eventually(lambda turn=turn: any(f"/p{turn}" in name for name, *_ in runs_in(database)))
                served.kill()
    assert serve(database=database).get("jobs.json").status == 200
    eventually(lambda: len(runs_in(database)) >= len(made))
    assert runs_in(database) == sorted((f"default/{each['metadata']['name']}", 1, "Completed", None) for each in made)


def test_one_tenant_sees_no_name_of_another(cluster, run, serve):
    ours, theirs = tenant(cluster, "ours"), tenant(cluster, "secret-team")
    hidden = {"ns": "secret-team", "queue": "b", "notes": {"user": "secret-user"}}
    cluster.create(node("n0", gpu=8), queue("a", 0), queue("b", 8), pod("victim", gpu=8, ns="ours", queue="a"))
    run()
    served = serve("--auth=kubernetes", "--trusted-proxy=127.0.0.1")

    def states():
        jobs = served.get("jobs.json", ours).json["jobs"]
        return sorted((job["gang"] or "hidden", job["state"], bool(job["reason"])) for job in jobs)

    eventually(lambda: served.get("jobs.json", ours).json["schedulerRuns"])  # until then each page has a notice
    eventually(lambda: states() == [("ours/victim", "Running", False)])
    cluster.create(pod("secret-job", gpu=8, **hidden), pod("secret-next", gpu=8, **hidden))
    eventually(lambda: served.get("history.json", ours).json["runs"])
    cluster.create(pod("again", gpu=8, ns="ours", queue="a"), reservation("firmware", 2**31 - NOW, 2**32 - NOW))
    at_rest = [("hidden", "Running", False), ("hidden", "Waiting", True), ("ours/again", "Waiting", True)]
    eventually(lambda: states() == at_rest)
    eventually(lambda: "secret-team/secret-" in served.get("calendar", theirs).text)
    eventually(lambda: "secret-user" in served.get("usage.csv?by=user", theirs).text)

    views = [*PAGES.keys() - {"job", "node"}, *DATA, "job?name=ours/victim", "job?name=ours/again", "node?name=n0"]
    views += [f"{view}={by}" for view in ("nodes?colour", "usage?by", "usage.csv?by") for by in ("user", "namespace")]
    for view in (*views, "nodes?show=list"):
        for answer in (served.get(view, ours), served.get(view, "", X_Forwarded_User="ada", X_Forwarded_Groups="ours")):
            assert (answer.status, "secret" in answer.text) == (200, False), view
        assert served.get(view, "").status == served.get(view, "wrong").status == 401
    for view in ("jobs.json?name=secret", "jobs.json?user=secret-user", "nodes.json?namespace=secret-team"):
        assert served.get(view, ours).json[view.partition(".")[0]] == []
        assert served.get(view, theirs).json[view.partition(".")[0]] != []
    exists, does_not = (served.get(f"job?name=secret-team/{name}", ours) for name in ("secret-job", "none"))
    assert (exists.status, exists.text) == (404, does_not.text)
    assert "ours/victim" in served.get("history", cluster.plane.token).text

    with browser_tab() as page:
        page.goto(f"{served.base}job?name=ours/victim")  # a link from a colleague
        page.get_by_label("Token").fill(ours)
        page.keyboard.press("Enter")
        expect(page.locator("#evictions")).to_contain_text("Reclaimed for a job of b")
        assert ours not in str(page.context.cookies())
        page.get_by_role("link", name="Jobs", exact=True).click()
        expect(page.locator("td.first")).to_have_text(["ours/again", "hidden", "hidden"])
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")


def test_it_follows_the_scheduler_and_outlasts_the_api_server(cluster, run, serve, reader, tmp_path):
    def jobs():
        found = served.get("jobs.json", cluster.plane.token).json.get("jobs", [])
        return [(job["user"], job["state"]) for job in found]

    def front():
        return served.get("", cluster.plane.token).text

    (settings := tmp_path / "settings.yaml").write_text("userKeys: [owner]")
    cluster.create(node("n0", gpu=8), pod("p", gpu=1, labels={"owner": "ada"}, schedulerName="batch"))
    served = serve("--auth=kubernetes", "--trusted-proxy=127.0.0.2")
    assert served.get("jobs", X_Forwarded_User="admin", X_Forwarded_Groups="system:masters").status == 401
    eventually(lambda: "No scheduler is running" in front())
    run("--config", settings, "--scheduler-name=batch")
    eventually(lambda: jobs() == [("ada", "Running")] and "No scheduler is running" not in front())

    async def refuse_reads(request, forward):
        return await forward() if request.method == "POST" else refusal(503, "down")

    reader.intercept = refuse_reads
    cluster.call(reader.drop_watches())
    eventually(lambda: "The API server cannot be reached" in front())
    assert jobs() == [("ada", "Running")]
    cluster.delete(path_of(pod("p")), gracePeriodSeconds=0)
    reader.intercept = None
    eventually(lambda: jobs() == [] and served.get("history.json", cluster.plane.token).json["runs"])
