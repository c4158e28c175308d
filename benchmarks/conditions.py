"""Every system's EER when only the tests change: `python -m benchmarks.conditions CORPUS --room FILE --noise FILE`.

The enrolment takes are unchanged. The tests are filtered by a telephone channel, convolved with each room's impulse
response, or mixed with each noise recording.
"""

from pathlib import Path

import click

import speakerlab as sl
from benchmarks.timing import print_table
from speakerlab.support.settings import SYSTEM_NAMES, parse_setting
from speakerlab.systems.catalogue import list_settings


@click.command(help=__doc__)
@click.argument("corpus")
@click.option("--phrases", help="A comma-separated list of phrases.")
@click.option("--room", "rooms", multiple=True, help="An impulse response; may be repeated.")
@click.option("--noise", "noises", multiple=True, help="A recording of noise; may be repeated.")
@click.option("--snr-db", default=10.0)
@click.option("--model", help="An ONNX file, which adds pretrained and hybrid.")
def main(
    corpus: str, phrases: str | None, rooms: list[str], noises: list[str], snr_db: float, model: str | None
) -> None:
    speech = sl.load_corpus(corpus, phrases=parse_setting("phrases", phrases))
    conditions: dict[str, dict] = {"as recorded": {}, "telephone": {"channel": "telephone"}}
    conditions |= {Path(room).stem: {"channel": room} for room in rooms}
    conditions |= {f"{Path(noise).stem}, {snr_db:g} dB": {"noise": noise, "snr_db": snr_db} for noise in noises}
    names = [name for name in SYSTEM_NAMES if model or "model" not in list_settings(name)]

    def compute_row(name: str) -> list[str]:
        system = sl.make_system(name, sl.Settings(model=model))
        eers = [sl.run_experiment(speech, system, **condition).eer() for condition in conditions.values()]
        return [f"`{name}`", *(f"{100 * eer:.2f}" for eer in eers)]

    print_table(("EER, %", *conditions), map(compute_row, names))


main()
