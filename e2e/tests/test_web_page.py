"""The web page in Chromium: in a pod with each visitor's token, and on loopback with a kubeconfig."""

import json
import re
from contextlib import contextmanager
from datetime import timedelta

import pytest
import yaml
from playwright.sync_api import expect

from e2e.support.browser import chromium, local_page
from e2e.support.kube import Refused, Space, name_of, now, setting, until

# As in `until`, the limit only ends a scenario that is stuck.
PATIENCE_MS = 240_000
HOST = "onset.test"
# Chromium reports each answer with an error status, such as the sign-in form.
HARMLESS = "Failed to load resource"
MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def tabs(*options):
    """Each tab is a visitor with cookies of their own. A script's error or a breach of the policy fails the test."""
    complaints = []

    def note(message):
        if message.type == "error" and not message.text.startswith(HARMLESS):
            complaints.append(message.text)

    def open_tab(**settings):
        tab = browser.new_page(**settings)
        tab.set_default_timeout(PATIENCE_MS)
        tab.on("console", note)
        tab.on("pageerror", lambda error: complaints.append(str(error)))
        return tab

    with chromium(*options) as browser:
        yield open_tab
    assert complaints == []


@pytest.fixture
def new_tab():
    with tabs() as open_tab:
        yield open_tab


@pytest.fixture
def new_tab_to_the_chart(space):
    """The chart's page runs in the scenario's namespace, and the browser finds its pod under the name HOST."""
    repository, _, tag = setting("IMAGE").rpartition(":")
    values = {"image": {"repository": repository, "tag": tag}, "ui": {"enabled": True, "hosts": [HOST]}}
    command = ["helm", "template", "onset", "helm/onset", "-n", space.name, "-s", "templates/ui.yaml", "-f", "-"]
    for manifest in filter(None, yaml.safe_load_all(space.cluster.command(*command, stdin=json.dumps(values)).stdout)):
        space.apply(manifest)
    until(lambda: space.get("Deployment", "onset-ui").get("status", {}).get("readyReplicas"), "the page to be ready")
    with tabs(f"--host-resolver-rules=MAP {HOST} {pod_of_the_page(space)['status']['podIP']}") as open_tab:
        yield open_tab


def pod_of_the_page(space):
    return space.list("Pod", labelSelector="app.kubernetes.io/name=onset-ui")[0]


def token_with(space, name, role):
    seen = Space(space.account_with(name, role), space.name)

    def is_bound():
        try:
            return seen.list("Pipeline") is not None
        except Refused:
            return False

    until(is_bound, f"the role {role}")
    return space.token_of(name)


def press(tab, name):
    """By keyboard. It waits for the view that has a link or a button with just this name."""
    link, button = (tab.get_by_role(role, name=name, exact=True) for role in ("link", "button"))
    link.or_(button).first.press("Enter")


def heading(tab):
    return tab.get_by_role("heading", level=1)


def fits_the_width(tab):
    return tab.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.long
def test_whoever_is_on_call_finds_last_nights_failure_reads_its_log_and_reruns_it(
    space, new_space, new_tab_to_the_chart
):
    other, address = new_space(), f"http://{HOST}:8080"
    other.pipeline("salaries")
    script = f'echo "loading $day from $mirror {MARKUP}"; [ "$mirror" = backup ]'
    mirror = {"name": "mirror", "default": "primary", "enum": ["primary", "backup"]}
    space.pipeline("load", script, parameters=[{"name": "day"}, mirror])
    day = [{"name": "day", "from": "time", "format": "%F"}]
    space.put("Schedule", "nightly", {"pipeline": "load", "yearly": {}, "parameters": day, "catchUp": "All"})
    space.await_ready("Schedule", "nightly")
    yesterday = f"{now() - timedelta(days=1):%F}"
    space.onset("run", "--trigger", "nightly", "--time", yesterday)
    on_call, viewer = token_with(space, "ana", "onset-on-call"), token_with(space, "ben", "view")

    tab = new_tab_to_the_chart(viewport={"width": 390, "height": 800}, color_scheme="dark")
    tab.goto(address)
    tab.get_by_label("Kubernetes token").fill("expired")
    press(tab, "Sign in")
    expect(tab.get_by_role("alert")).to_contain_text("doesn't accept this token")
    tab.get_by_label("Kubernetes token").fill(on_call)
    press(tab, "Sign in")
    expect(tab.get_by_role("region", name="Needs attention")).to_contain_text("Open failure")
    assert "salaries" not in tab.content()
    assert fits_the_width(tab)
    press(tab, re.compile("^Open the (Run|newest): "))
    expect(tab.locator("#log pre")).to_have_text(f"loading {yesterday} from primary {MARKUP}")
    assert fits_the_width(tab)

    # This one comes through a login proxy, and may only look.
    onlooker = new_tab_to_the_chart(extra_http_headers={"Authorization": f"Bearer {viewer}"})
    onlooker.goto(tab.url)
    expect(onlooker.get_by_role("button", name="Rerun")).to_be_disabled()
    expect(onlooker.get_by_text("Your role doesn't allow you to create Runs")).to_be_visible()
    onlooker.goto(f"{tab.url.partition('?')[0]}/rerun")
    press(onlooker, "Rerun")
    expect(onlooker.get_by_role("alert")).to_contain_text('cannot create resource "runs"')
    assert onlooker.goto(f"{address}/n/{other.name}").status == 403

    press(tab, "Rerun…")
    tab.get_by_label("mirror").select_option("backup")
    press(tab, "Rerun")
    expect(heading(tab)).to_contain_text("Succeeded")
    expect(tab.locator("#log pre")).to_contain_text(f"loading {yesterday} from backup")
    press(tab, "All namespaces")
    expect(tab.get_by_text("No failure needs attention")).to_be_visible()
    assert len(space.runs("load")) == 2

    press(tab, "Sign out")
    expect(heading(tab)).to_have_text("Sign in")
    assert on_call not in space.log(name_of(pod_of_the_page(space)))


def test_a_run_is_started_followed_live_and_stopped(space, new_tab):
    script = 'n=0; while :; do n=$((n+1)); echo "$word $n"; sleep 1; done'
    space.pipeline("count", script, parameters=[{"name": "word"}])
    space.pipeline("notify", suspend=True)
    upstreams = [{"pipeline": "count", "outcomes": ["Stopped"]}]
    space.put("PipelineTrigger", "after", {"pipeline": "notify", "upstreams": upstreams})
    space.await_ready("PipelineTrigger", "after")
    tab = new_tab(timezone_id="Asia/Tokyo")

    with local_page(space.cluster.kubeconfig) as address:
        assert tab.goto(address.partition("?")[0]).status == 401
        tab.goto(address)
        expect(tab.locator("footer time")).to_contain_text("JST")
        press(tab, space.name)
        press(tab, "Graph")
        tab.locator("svg a", has_text="Pipeline count").click()
        press(tab, "Run…")
        tab.get_by_label("word").fill("sheep")
        press(tab, "Start the Run")
        log = tab.locator("#log pre")
        expect(log).to_contain_text("sheep 1")
        stop = tab.get_by_role("link", name="Stop…")
        stop.focus()
        expect(log).to_contain_text(f"sheep {len(log.inner_text().splitlines()) + 6}")
        expect(stop).to_be_focused()
        with tab.expect_download() as download:
            press(tab, "Download")
        assert download.value.path().read_text().startswith("sheep 1\nsheep 2\n")

        press(tab, "Stop…")
        expect(tab.get_by_text("This can't be undone")).to_be_visible()
        press(tab, "Stop the Run")
        expect(heading(tab)).to_contain_text("Stopped")
        (follower,) = space.await_runs("notify", 1)
        expect(tab.get_by_role("region", name="What it set off")).to_contain_text(name_of(follower))

    expect(tab.locator("#connection")).to_contain_text("Not up to date")


def test_the_on_call_role_polls_releases_backfills_suspends_and_dismisses(space, minio, new_tab, tmp_path):
    space.connect("s3", minio)
    space.pipeline("load", suspend=True)
    sources = [{"name": name, "connection": "s3", "path": f"/{name}/*", "regex": r"(?P<day>\d+)"} for name in "ab"]
    join = {"sources": sources, "match": "All", "join": {"key": ["day"]}, "poll": {"interval": "1h"}}
    space.put("FileTrigger", "pairs", {"pipeline": "load", **join})
    space.put("Schedule", "yearly", {"pipeline": "load", "yearly": {}, "catchUp": "All"})
    # The Pipeline doesn't declare this parameter, so the Run fails with no pod.
    space.pipeline("report")
    space.put("Schedule", "reports", {"pipeline": "report", "yearly": {}, "catchUp": "All"})
    event = {"trigger": {"kind": "Schedule", "name": "reports"}, "time": "2020-01-01T00:00:00Z"}
    space.put("Run", "failed", {"pipeline": "report", "parameters": {"other": "1"}, "event": event})
    token_with(space, "ana", "onset-on-call")
    space.await_status("FileTrigger", "pairs", reason="NoMatch")
    minio.put("/a/07.csv", "1")
    tab = new_tab()

    with local_page(space.kubeconfig_of("ana", tmp_path), "-n", space.name) as address:
        home = address.partition("?")[0]
        tab.goto(address)
        tab.goto(f"{home}/filetrigger/pairs")
        press(tab, "Poll now")
        expect(tab.get_by_role("row", name="day=07")).to_contain_text(re.compile(r"1 arrived.*Missing", re.DOTALL))
        press(tab, "Release…")
        press(tab, "Release")
        expect(tab.get_by_role("region", name="Runs")).to_contain_text("/a/07.csv")
        tab.get_by_label("The file's path").fill("/a/07.csv")
        press(tab, "Look it up")
        expect(tab.locator("#file")).to_contain_text(name_of(space.runs_of("pairs")[0]))

        tab.goto(f"{home}/schedule/yearly")
        press(tab, "Backfill…")
        tab.get_by_label("From").fill("2020-01-01")
        tab.get_by_label("To", exact=True).fill("2022-06-01")
        press(tab, "Preview")
        press(tab, "Create 3 Runs")
        expect(tab.get_by_role("status").last).to_contain_text("made all of its Runs")
        assert len(space.runs_of("yearly")) == 3

        press(tab, "Suspend…")
        press(tab, "Suspend")
        expect(heading(tab)).to_contain_text("Suspended")
        press(tab, "Resume")
        expect(heading(tab)).to_contain_text("Scheduled")

        tab.goto(f"{home}/pipeline/report")
        press(tab, "Dismiss failures…")
        press(tab, "Dismiss 1 open failure")
        space.await_status("Run", "failed", failure="Dismissed")
