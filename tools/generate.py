"""Writes the files that are derived from others. With --check, only tells whether they are up to date."""

import sys

from tools import (
    argocd_settings,
    chart_values,
    crd_files,
    dashboard,
    editor_schemas,
    field_tables,
    kustomize_references,
)
from tools.files import ROOT

# Each has generated(), which maps paths from the root to their whole text.
GENERATORS = (crd_files, editor_schemas, field_tables, chart_values, dashboard, argocd_settings, kustomize_references)


def main() -> int:
    stale = {
        name: text
        for generator in GENERATORS
        for name, text in generator.generated().items()
        if not (ROOT / name).exists() or (ROOT / name).read_text() != text
    }
    if "--check" in sys.argv:
        for name in stale:
            print(f"{name} is out of date: run `make generate`", file=sys.stderr)
        return bool(stale)
    for name, text in stale.items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
