"""Print the speed tables: `python -m benchmarks [ratios] [waits] [scale] [growth]`. Run nothing else meanwhile."""

import os
import platform
import tempfile
from importlib import import_module
from pathlib import Path

import click

from benchmarks import waits
from benchmarks.timing import print_table
from speakerlab.support.provenance import get_versions
from speakerlab.support.workers import get_core_count

TABLES = ("ratios", "waits", "scale", "growth")


@click.command(help=__doc__)
@click.argument("tables", nargs=-1, type=click.Choice(TABLES))
@click.option(
    "--baseline",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Another checkout, on which `waits` runs the same jobs.",
)
@click.option("--digits", metavar="CORPUS", help="Isolated words for `waits`. [default: synthetic digits]")
def main(tables: tuple[str, ...], baseline: Path | None, digits: str | None) -> None:
    if baseline and not (baseline / "speakerlab" / "__init__.py").is_file():
        raise click.UsageError(f"--baseline {baseline} holds no speakerlab package; give the root of a checkout")
    print(
        f"{platform.machine()}, {get_core_count()} cores;", ", ".join(" ".join(pair) for pair in get_versions().items())
    )
    with tempfile.TemporaryDirectory() as directory:
        os.environ |= {"SPEAKERLAB_CACHE": f"{directory}/cache", "TQDM_DISABLE": "1"}
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has bytecode
        for name in tables or TABLES:
            if name == "waits":
                waits.print_tables(Path(directory), baseline, digits)
            else:
                module = import_module(f"benchmarks.{name}")
                print_table(module.HEADER, module.generate_rows(Path(directory)))


main()
