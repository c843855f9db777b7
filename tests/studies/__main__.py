"""Print the studies' tables as Markdown: `python -m studies`, and any of the names below."""

import sys
import warnings

from studies import alarms, coverage, groups, linked_alarms, noise, repairs, sbc

STUDIES = {
    "sbc": sbc.tables,
    "coverage": coverage.tables,
    "alarms": alarms.tables,
    "linked_alarms": linked_alarms.tables,
    "groups": groups.tables,
    "noise": noise.tables,
    "repairs": repairs.tables,
}

warnings.simplefilter("ignore")
for name in sys.argv[1:] or STUDIES:
    for header, rows in STUDIES[name]():
        print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
        for row in rows:
            print(f"| {' | '.join(map(str, row))} |", flush=True)
