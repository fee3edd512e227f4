"""Opens reports in headless Chromium, with a script added that uses them as a reader would."""

import html
import itertools
import json
import math
import re
import subprocess

HELPERS = """
const canvas = byId("timeline");
function mouse(type, x, y, more = {}) {
  const box = canvas.getBoundingClientRect();
  const Kind = type === "wheel" ? WheelEvent : PointerEvent;
  canvas.dispatchEvent(new Kind(type, { clientX: box.left + x, clientY: box.top + y, ...more }));
}
function pointAt(slice) {
  timeline.show(2 * slice[BEGIN] - slice[END], 3 * (slice[END] - slice[BEGIN]));
  const x = Timeline.LEFT + timeline.x((slice[BEGIN] + slice[END]) / 2);
  mouse("pointermove", x, timeline.lanes[slice[QUEUE]].top + 9);
  return byId("tip").textContent;
}
const column = (i) => [...byId("layers").tBodies[0].rows].map((row) => row.cells[i].textContent);
"""


def browse(report, script):
    """Returns what `script` does. Fails if anything reaches the console."""
    page = report.with_name("tried.html")
    page.write_text(
        report.read_text()
        + f"""<script>{HELPERS}
        add(document.body, "output", JSON.stringify((() => {{ {script} }})()));</script>"""
    )
    done = subprocess.run(
        [
            "chromium",
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            "--enable-logging=stderr",
            "--window-size=1280,1000",
            f"--user-data-dir={report.parent / 'browser'}",
            "--dump-dom",
            page.as_uri(),
        ],
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    )
    assert [line for line in done.stderr.splitlines() if "CONSOLE" in line] == []
    return json.loads(html.unescape(re.findall("<output>(.*?)</output>", done.stdout, re.S)[-1]))


def test_a_reader_can_zoom_point_and_sort(profiled):
    folder, summary = profiled
    seen = browse(
        folder / "report.html",
        """
        const whole = timeline.span;
        mouse("wheel", 600, 40, { deltaY: -500 });
        const [zoomed, from] = [timeline.span / whole, timeline.from];
        mouse("pointermove", 600, 40, { buttons: 1, movementX: -50 });
        const moved = timeline.from > from;
        const longest = (rows) =>
            rows.reduce((a, b) => (b[END] - b[BEGIN] > a[END] - a[BEGIN] ? b : a));
        const recomputed = pointAt(longest(data.slices.filter((slice) => slice[RECOMPUTED])));
        const x = Timeline.LEFT + timeline.width / 2;
        const y = timeline.lanes[0].top + 2;
        const colour = [...canvas.getContext("2d").getImageData(x, y, 1, 1).data];
        const upload = pointAt(longest(timeline.lanes[1].rows));
        const heading = byId("layers").querySelector("button");
        heading.click();
        const rising = column(0);
        heading.click();
        return { zoomed, moved, recomputed, colour, upload, rising, falling: column(0),
                 budgets: data.budgets, verdict: byId("verdict").textContent,
                 source: byId("source").textContent };
    """,
    )
    assert seen["zoomed"] < 0.5
    assert seen["moved"]
    assert "recomputed" in seen["recomputed"]
    assert seen["colour"] == [0xF0, 0x93, 0x2B, 0xFF]
    assert re.search(r"GB/s\nread by compute", seen["upload"])
    assert seen["rising"] == sorted(seen["rising"]) == seen["falling"][::-1]
    assert (seen["verdict"], seen["source"]) == (summary["verdict"], "Measured")
    assert seen["budgets"][0][1] > seen["budgets"][-1][1]


def test_a_prediction_says_so_and_draws_50000_tasks_in_few_strokes(overspill, tmp_path):
    plan = overspill(
        "plan --model resnet50 --input-shape 32x32x3 --batch-size 140 --tile 1"
        " --machine rtx2080 --report",
        tmp_path / "report.html",
    )
    assert plan["tasks"] > 50_000
    seen = browse(
        tmp_path / "report.html",
        """
        let strokes = 0;
        CanvasRenderingContext2D.prototype.fillRect = () => ++strokes;
        byId("zoom-all").click();
        const elements = document.querySelectorAll("*").length;
        return { strokes, elements, source: byId("source").textContent };
    """,
    )
    assert seen["source"] == "Predicted, not measured"
    assert 1000 < seen["strokes"] < 10_000
    assert seen["elements"] < 2000


def test_the_legends_colours_are_far_apart(profiled):
    swatches = browse(
        profiled[0] / "report.html",
        'return [...byId("legend").querySelectorAll("i")].map((i) => i.style.background);',
    )
    colours = [[int(part) for part in re.findall(r"\d+", swatch)] for swatch in swatches]
    assert len(colours) == 5
    for first, second in itertools.combinations(colours, 2):
        assert math.dist(first, second) > 80


def test_names_stay_text(odd_names):
    seen = browse(
        odd_names / "report.html",
        """
        const hovered = pointAt(timeline.lanes[0].rows[0]);
        return { texts: [byId("title").textContent, ...column(0), hovered],
                 images: document.images.length };
    """,
    )
    assert seen["images"] == 0
    for text in seen["texts"]:
        assert text.startswith("</script><img src=x")
        assert "{{data}}&amp;" in text


def test_a_report_shows_slabs_and_their_halo_copies(overspill, tmp_path):
    report = tmp_path / "report.html"
    overspill(
        "plan --model convnet --input-shape 64x64x1 --batch-size 2 --slabs 4 --report", report
    )
    seen = browse(
        report,
        """
        const named = (slice) => slice[QUEUE] === 0 && data.labels[slice[LABEL]][1] === "conv2d";
        return { figures: byId("figures").textContent, tip: pointAt(data.slices.find(named)) };
    """,
    )
    assert re.search(r"Slabs4Halo copies[\d.]+ [KM]iB", seen["figures"])
    assert "slab 1 of 4" in seen["tip"]
