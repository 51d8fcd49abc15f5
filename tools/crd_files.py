"""The CRDs, for kubectl and for the chart."""

from onset.api import kinds
from onset.api.crds import crd_of
from tools.files import yaml_text

# Not the chart's crds/ folder, which Helm never upgrades.
FOLDERS = ("crds", "helm/onset/files/crds")


def generated() -> dict[str, str]:
    texts = {kind.plural: yaml_text(crd_of(kind), "operator/onset/api") for kind in kinds.OWN_KINDS}
    return {f"{folder}/{plural}.yaml": text for plural, text in texts.items() for folder in FOLDERS}
