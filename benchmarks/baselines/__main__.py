"""Speed and memory against baselines that are measured in the same run.

    python -m benchmarks.baselines [--model NAME] [--only PART] [--batch N] [--repeats N]

The models have random weights. A is eager torch, and B a timm model without prompts.
"""

import argparse
import tempfile
from pathlib import Path


def main() -> None:
    # Only here, since each process that measures memory imports this file again.
    from benchmarks.baselines.parts import PARTS
    from fedprompt.core.machine import cpu_name, usable_cores
    from fedprompt.diagnostics.bench.figures import Plan, Section
    from fedprompt.diagnostics.bench.subject import STANDARD, Subject

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", action="append", choices=STANDARD, help="default: both")
    parser.add_argument("--only", action="append", choices=PARTS, help="default: all")
    parser.add_argument("--batch", action="append", type=int, help="default: 1 and 8")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--threads", type=int, default=usable_cores())
    arguments = parser.parse_args()
    plan = Plan(batches=arguments.batch or (1, 8), repeats=arguments.repeats)
    print(f"{cpu_name()}, {arguments.threads} threads. Medians, with their range.")
    with tempfile.TemporaryDirectory() as scratch:
        for model in arguments.model or STANDARD:
            subject = Subject.standard(model, Path(scratch), arguments.threads)
            for part in arguments.only or PARTS:
                rows = list(PARTS[part](subject, plan))
                print(f"\n{Section(model=subject.name, part=part, rows=rows)}", flush=True)


if __name__ == "__main__":
    main()
