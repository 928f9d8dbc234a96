"""Form rows for the flags that identify the cameras and frames of footage."""

from app.gui.widgets.dialogs import Rows
from recon.files.hints import HANDEDNESS

CAMERA_ROWS: Rows = {
    "views": ("Views", "Rows and columns in the files or each frame, such as 1x2"),
    "pattern": ("Pattern", "The files to read, such as img_* or {camera}-{frame}"),
    "cameras": ("Cameras", "The cameras to use, or -NAME to leave one out"),
    "offset": ("Frame offsets", "Each camera's frame that is frame 0, such as cam1=12 cam2=3"),
    "raw": ("Raw format", "Of undeveloped frames, such as BayerRG8"),
    "raw_size": ("Raw size", "Width and height of headerless frames"),
    "black_level": ("Black level", "Of raw frames, as a fraction of full scale"),
    "white_balance": ("White balance", "Gains of red and blue for raw frames"),
    "handedness": ("Handedness", {signs: name.replace(",", ", ") for name, signs in HANDEDNESS.items()}),
}
