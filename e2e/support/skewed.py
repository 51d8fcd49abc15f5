"""The onset command, with a wall clock that is off by the seconds in the file that ONSET_E2E_SKEW names."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from onset.cli.main import main
from onset.kube import serving

if __name__ == "__main__":
    skew = Path(os.environ["ONSET_E2E_SKEW"])
    serving.utc_now = lambda: datetime.now(UTC) + timedelta(seconds=int(skew.read_text()))
    main()
