"""Before 3.1, Argo CD can't ask for the values of an action."""

import pytest

from e2e.support.kube import setting
from tests.builders import declared
from tests.gitops import argocd
from tests.gitops.test_argocd import pipeline


@pytest.fixture
def older():
    return f"{setting('CACHE')}/argocd-2.12/argocd"


def test_run_now_is_not_offered_if_a_parameter_has_no_default(older):
    assert argocd.offers(pipeline(*declared("day")), older) == {"suspend"}


def test_run_now_works_if_every_parameter_has_a_default(older):
    source = pipeline(*declared(note=""))
    assert "run-now" in argocd.offers(source, older)
    assert argocd.created_by("run-now", source, argocd=older) == argocd.created_by("run-now", source)
