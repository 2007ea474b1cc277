"""Runs the same seeded random expressions and queries on Millrace and PostgreSQL. Each must give the same column names,
types and values, or the same SQLSTATE. A few may be refused with 0A000."""

import argparse
import re
from collections import Counter
from pathlib import Path

import cases
import forms
import topics
from both import both_servers
from servers import Server
from verdicts import Client, Judge, Verdict

# So many statements share one set of rows.
PER_TABLES = 100


def run(options: argparse.Namespace, ours: Server, theirs: Server) -> Counter[Verdict]:
    judge, all_forms, verdicts = Judge(Client(ours), Client(theirs)), forms.load(theirs), Counter[Verdict]()
    shown = {Verdict.DIFFERENT, *([Verdict.REFUSED] if options.show_refused else [])}
    symptoms = set[str]()
    for number in range(options.first, options.first + options.count):
        if number == options.first or number % PER_TABLES == 0:
            for server in (ours, theirs):
                topics.create(server, options.seed * 1_000_003 + number // PER_TABLES)
        case = cases.make(options.seed, number, all_forms)
        verdict, got, expected = judge.compare(case)
        verdicts[verdict] += 1
        # Of the statements that fail with one message, the first is enough to show.
        symptom = re.sub(r"\d+|'.*'", "", got.message) + expected.state
        if verdict in shown and not (got.state and symptom in symptoms):
            symptoms.add(symptom)
            case = judge.shrink(case, options.shrink)
            _, got, expected = judge.compare(case)
            print(f"{verdict.value}: --seed {options.seed} --first {number} --count 1\n  {case}")
            print(f"  Millrace: {got}\n  Postgres: {expected}", flush=True)
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millrace", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first statement")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--max-refused", type=float, default=0.03, help="as a share of the statements")
    parser.add_argument("--spread", action="store_true", help="run the queries across three nodes")
    parser.add_argument("--show-refused", action="store_true")
    parser.add_argument("--shrink", type=int, default=500, help="how many smaller statements to try for a failure")
    options = parser.parse_args()
    with both_servers(options.millrace, options.spread) as (ours, theirs):
        verdicts = run(options, ours, theirs)
    for verdict in Verdict:
        print(f"{verdicts[verdict]:7} {verdict.value}")
    if verdicts[Verdict.DIFFERENT] or verdicts[Verdict.REFUSED] > options.max_refused * options.count:
        raise SystemExit("some answers differ, or too many statements were refused")


if __name__ == "__main__":
    main()
