"""Time probreg beside its peers, and print the results as Markdown."""

import argparse
import sys

from benchmarks import markdown, tables
from benchmarks.cases import CASES
from benchmarks.environment import create_peer_environment, describe_machine
from benchmarks.measure import measure


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="cases:\n" + "\n".join(f"  {name:<20}{case.title}" for name, case in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="which to run (default: all)")
    parser.add_argument(
        "--limit",
        type=float,
        default=60,
        metavar="SECONDS",
        help="stop a peer's fit after this long (default: %(default)s)",
    )
    parser.add_argument("--only", choices=["probreg", "peers"], help="run one side alone")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")
    if not 0 < arguments.limit < 1e6:
        parser.error("--limit must be a positive number of seconds")
    return arguments


def main() -> int:
    arguments = _arguments()
    runs = [
        (name, contender)
        for name in arguments.cases or CASES
        for contender in CASES[name].contenders
        if arguments.only in (None, "peers" if contender.is_peer else "probreg")
    ]
    needs_peers = any(
        contender.in_peer_environment or tables.is_from_r(CASES[name].table)
        for name, contender in runs
    )
    if needs_peers:
        create_peer_environment()

    measured: markdown.Measured = {}
    failed = False
    for position, (name, contender) in enumerate(runs, 1):
        print(f"[{position}/{len(runs)}] {name}: {contender.name}", file=sys.stderr)
        result = measure(name, contender, arguments.limit)
        print(f"    {result}", file=sys.stderr)
        measured.setdefault(name, (CASES[name], {}))[1][contender] = result
        failed |= result.error is not None

    print(markdown.measurements(measured), markdown.targets(measured), sep="\n\n")
    print(f"\nA peer's fit is stopped after {arguments.limit:g} s.\n")
    print(describe_machine(with_peer_environment=needs_peers))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
