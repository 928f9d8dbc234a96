"""The calibration report, a self-contained HTML page."""

import base64
import io
from importlib.resources import files

from jinja2 import Environment
from matplotlib.figure import Figure

from calibration.report import plots
from calibration.solver.solution import Solution


def _encode_data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def render_report(solution: Solution) -> str:
    template = files(__name__).joinpath("report.html").read_text(encoding="utf-8")
    figures = {
        "array": plots.plot_array(solution),
        "frames": plots.plot_frame_errors(solution),
        "cameras": plots.plot_cameras(solution),
    }
    page = Environment(autoescape=True, trim_blocks=True).from_string(template)
    return page.render(
        rig=solution.rig,
        quality=solution.quality,
        coverage=solution.coverage,
        models=solution.model_errors_px,
        plots={name: _encode_data_url(figure) for name, figure in figures.items()},
    )
