"""Print the studies' tables as Markdown: `python -m studies [sbc] [coverage] [alarms] [groups]`."""

import sys
import warnings

from studies import alarms, coverage, groups, sbc

STUDIES = {
    "sbc": sbc.tables,
    "coverage": coverage.tables,
    "alarms": alarms.tables,
    "groups": groups.tables,
}

warnings.simplefilter("ignore")
for name in sys.argv[1:] or STUDIES:
    for header, rows in STUDIES[name]():
        print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
        for row in rows:
            print(f"| {' | '.join(map(str, row))} |", flush=True)
