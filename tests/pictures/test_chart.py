from PIL import Image

from dcformer.bench.race.report import Race, RacePlan, Report, Row
from dcformer.bench.race.tables import of_report
from dcformer.bench.race.turns import Speed, Turn
from dcformer.pictures.chart import chart, draw


def report(made_up=False):
    def row(name, role, ms, rate):
        return Row(name=name, role=role, http=[Speed.of([Turn(0, 1, [ms])], 1), Speed.of([Turn(0, 1, [1] * rate)], 8)])

    rows = [row("usual", "reference", 50, 20), row("$\\broken{$ \x1b", "ours", 5, 200)]
    race = Race(workload="$^$", made_up=made_up, images=1, timed_images=1, rows=rows, front_end=[], skipped=[])
    return Report(machine="cpu", versions={}, plan=RacePlan(clients=(1, 8)), notes=[], races=[race, race])


def test_bars_are_the_reports_figures_from_zero():
    panels = chart(report()).axes
    assert [[bar.get_width() for bar in axes.patches] for axes in panels] == [[50, 5]] * 2 + [[20, 200]] * 2
    assert {axes.get_xlim()[0] for axes in panels} == {0}


def test_names_are_drawn_as_text(tmp_path):
    draw(report(), tmp_path / "chart.png")
    assert Image.open(tmp_path / "chart.png").format == "PNG"


def test_made_up_pictures_are_called_so():
    for made_up in (False, True):
        assert ("made up" in chart(report(made_up)).axes[0].get_title("left")) == made_up
        assert any("race real photos" in str(part) for part in of_report(report(made_up))) == made_up
